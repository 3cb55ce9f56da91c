// Questions to the server, and the token that some servers want with them.

import { byId } from "./dom.js";
import { queryOf } from "./route.js";

const TOKEN_KEY = "berth-token";
let signingIn = null;
let hasAnswers = false;

// A Kubernetes token opens more than this page, so it is kept only as long as the tab.
const savedToken = () => sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY);

function forgetToken() {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(TOKEN_KEY);
}

/** Throws an error whose message is fit to show. */
export async function ask(path, fields = {}, signal = undefined) {
  const token = savedToken();
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(`api/${path}${queryOf(fields)}`, { headers, signal }).catch(() => {
    throw new Error("the console's server does not answer");
  });
  if (response.status === 401) {
    const challenge = await response.json().catch(() => ({}));
    if (token === savedToken()) await (signingIn ??= signIn(Boolean(token), challenge));
    return ask(path, fields, signal);
  }
  if (response.ok) {
    const answer = await response.json();
    hasAnswers = true;
    if (path === "status") showViewer(answer.viewer);
    return answer;
  }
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

function showViewer({ name, namespaces }) {
  const button = byId("sign-out");
  button.hidden = !name;
  button.title = `${name} sees ${namespaces?.join(", ") ?? "all namespaces"}`;
  button.onclick = () => {
    forgetToken();
    location.reload();
  };
}

function hintFor(wasRefused, { kubernetes, user }) {
  if (user) return `${user} may not list pods in any namespace that Berth knows.`;
  if (wasRefused) return `That token is not the right one${kubernetes ? ", or has expired" : ""}.`;
  return kubernetes
    ? "Paste your Kubernetes token, such as the output of `kubectl create token ACCOUNT`. This tab will remember it."
    : "Whoever runs Berth has it. This browser will remember it.";
}

function signIn(wasRefused, challenge) {
  const dialog = byId("sign-in");
  byId("sign-in-hint").textContent = hintFor(wasRefused, challenge);
  dialog.onclose = () => signingIn && !dialog.open && dialog.showModal();
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onsubmit = (event) => {
      event.preventDefault();
      forgetToken();
      (challenge.kubernetes ? sessionStorage : localStorage).setItem(TOKEN_KEY, byId("token").value.trim());
      if (hasAnswers) return location.reload(); // What is shown may be another viewer's.
      event.target.reset();
      signingIn = null;
      dialog.close();
      resolve();
    };
  });
}
