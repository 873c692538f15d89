// AG-UI has no request to stop a run or to load a thread. This adds both, for CopilotKit too.
import { HttpAgent } from "@ag-ui/client";

export class BelayAgent extends HttpAgent {
  /** A run with no messages loads the thread, and follows a reply that is under way. */
  connect(input) {
    return this.run({ ...input, messages: [] });
  }

  /** `HttpAgent` would only disconnect. The stream ends by itself, with the text that was kept. */
  abortRun() {
    const stop = `${this.url}/${encodeURIComponent(this.threadId)}/stop`;
    return fetch(stop, { method: "POST", headers: this.headers });
  }
}
