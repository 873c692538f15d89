// Keeps the reader's place: at the end of a page that grows, and in a list that they come back to.

import { useEffect, useLayoutEffect } from "./view.js";

const NEAR = 60;
const places = new Map();
history.scrollRestoration = "manual";

export const scrollToEnd = () => scrollTo(0, document.documentElement.scrollHeight);

/** While `isOn`, a reader who is at the end of the page stays there. */
export function useFollowing(isOn) {
  useEffect(() => {
    if (!isOn) return;
    const page = document.documentElement;
    let height = page.scrollHeight;
    const observer = new ResizeObserver(() => {
      if (page.scrollHeight > height && scrollY + innerHeight >= height - NEAR) scrollToEnd();
      height = page.scrollHeight;
    });
    observer.observe(document.body);
    return () => observer.disconnect();
  }, [isOn]);
}

/** Goes back to where the reader last was at this address, once its rows are drawn. */
export function usePlace(isReady) {
  useLayoutEffect(() => {
    if (!isReady) return;
    const section = () => location.hash.split("?")[0];
    const own = section();
    if (places.has(location.hash)) scrollTo(0, places.get(location.hash));
    const note = () => section() === own && places.set(location.hash, scrollY);
    // A scroll is reported with the next frame, and a click on a link can leave the page before that.
    const leaving = new AbortController();
    for (const type of ["scroll", "click"]) addEventListener(type, note, { signal: leaving.signal });
    return () => leaving.abort();
  }, [isReady]);
}
