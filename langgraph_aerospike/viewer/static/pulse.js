// A running thread's page moves on by itself.
import { go, isLoading } from "./navigation.js";
import { request } from "./requests.js";

const PAUSE_MILLISECONDS = 1000;

async function look() {
  const thread = document.querySelector("[data-pulse]");
  const isBusy = () => document.hidden || isLoading() || document.querySelector("dialog[open], .running");
  // If the viewer does not answer, the next click says so.
  const answer = thread && !isBusy() && (await request(thread.dataset.pulse, { quiet: true }).catch(() => null));
  if (answer?.ok && (await answer.text()) !== thread.dataset.version && thread.isConnected && !isBusy()) {
    await go(location.href, { replace: true });
  }
  setTimeout(look, PAUSE_MILLISECONDS);
}

setTimeout(look, PAUSE_MILLISECONDS);
