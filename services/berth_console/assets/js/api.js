// Questions to the server, and the token that some servers want with them.

import { byId } from "./dom.js";
import { queryOf } from "./route.js";

const TOKEN_KEY = "berth-token";
let signingIn = null;

/** Throws an error whose message is fit to show. */
export async function ask(path, fields = {}, signal = undefined) {
  const token = localStorage.getItem(TOKEN_KEY);
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(`api/${path}${queryOf(fields)}`, { headers, signal }).catch(() => {
    throw new Error("the console's server does not answer");
  });
  if (response.status === 401) {
    if (token === localStorage.getItem(TOKEN_KEY)) await (signingIn ??= signIn(Boolean(token)));
    return ask(path, fields, signal);
  }
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `the console's server answered with status ${response.status}`);
}

/** Returns a function that aborts what its last signal was for, and gives a new one. */
export function superseding() {
  let controller = null;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return controller.signal;
  };
}

function signIn(wasRefused) {
  const dialog = byId("sign-in");
  if (wasRefused) byId("sign-in-hint").textContent = "That token is not the right one.";
  dialog.onclose = () => signingIn && !dialog.open && dialog.showModal();
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onsubmit = (event) => {
      event.preventDefault();
      localStorage.setItem(TOKEN_KEY, byId("token").value.trim());
      event.target.reset();
      signingIn = null;
      dialog.close();
      resolve();
    };
  });
}
