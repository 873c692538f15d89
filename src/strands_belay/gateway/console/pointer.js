// A double click must press one control. Its first click can close a dialog or change the page, and
// the second would then land on whatever has come under the pointer.

const DOUBLE_CLICK_MILLISECONDS = 500;
const DOUBLE_CLICK_PIXELS = 4;

export function guardDoubleClicks() {
  let first = null;
  function onClick(event) {
    const control = event.target.closest("button, a, summary");
    // A click with no count comes from the keyboard.
    if (!event.detail || !control) return;
    // A touch screen does not always count its taps, so their times and places are compared too.
    const isSecond =
      event.detail > 1 ||
      (event.timeStamp - first?.time < DOUBLE_CLICK_MILLISECONDS &&
        Math.hypot(event.pageX - first.x, event.pageY - first.y) <= DOUBLE_CLICK_PIXELS);
    const label = control.tagName === "BUTTON" && control.textContent;
    if (isSecond && (control !== first?.control || label !== first.label)) {
      event.preventDefault();
      event.stopPropagation();
    } else {
      first = { control, label, time: event.timeStamp, x: event.pageX, y: event.pageY };
    }
  }
  addEventListener("click", onClick, { capture: true });
}
