// Questions that wait for an answer: a token, or leave to do something.

import { Failure, call, keepToken, path } from "./api.js";
import { h, patch } from "./dom.js";
import { may, poll } from "./service.js";
import { button, failure } from "./widgets.js";

/** Gives what `act(form)` gave, or null if it was called off. A Failure is shown, and the dialog stays open. */
function ask({ title, content, verb, kind = "primary", act }) {
  const dialog = h("dialog", { "aria-labelledby": "dialog-title" });
  let [result, isBusy] = [null, false];
  const draw = (error) => {
    const go = h(`button.${kind}`, { "aria-disabled": isBusy && "true" }, isBusy ? "Working…" : verb);
    const tools = h(
      "div.tools",
      button("Close", () => dialog.close(), { isOff: isBusy }),
      go,
    );
    patch(dialog, h("form", { onsubmit }, h("h2", { id: "dialog-title" }, title), content(), failure(error), tools));
  };
  async function onsubmit(event) {
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    draw();
    try {
      result = await act(new FormData(event.target));
      dialog.close();
    } catch (error) {
      isBusy = false;
      draw(error);
    }
  }
  draw();
  document.body.append(dialog);
  dialog.addEventListener("cancel", (event) => isBusy && event.preventDefault());
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(result);
    };
  });
}

export function tokenField() {
  const attributes = { name: "token", type: "password", autocomplete: "off", required: true, autofocus: true };
  return [
    h("label", "Token", h("input", attributes)),
    h("p.note", "The service's own admin token is in ", h("code", "admin.token"), " in its data folder."),
  ];
}

/** The token is kept only if it has the right. */
export async function signIn(form, right) {
  const bearer = form.get("token").trim();
  const { rights } = /^[!-~]+$/.test(bearer) ? await call(path("rights"), { bearer }) : { rights: [] };
  if (!rights.includes(right)) throw new Failure(403, `That token is not known, or lacks the ${right} right.`);
  keepToken(bearer);
  await poll();
  return true;
}

/** Says whether admin calls can now be made, having asked for a token if need be. */
export async function asAdmin(doing) {
  const content = () => [h("p", `${doing} needs an admin token. It is kept until this tab is closed.`), tokenField()];
  return (
    may("admin") || ask({ title: "Sign in as admin", content, verb: "Sign in", act: (form) => signIn(form, "admin") })
  );
}

export const askAdmin = async (doing, question) => (await asAdmin(doing)) && ask(question);
