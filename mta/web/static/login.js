// The login page. The token is sent once and kept nowhere: the mta answers with a cookie that no script can read.

import * as api from "./api.js";
import { h, render } from "./dom.js";
import { field, form, notice } from "./parts.js";
import { sentence } from "./words.js";

export function showLogin(root, onLogin, hint) {
  const logIn = ({ token }) =>
    api.post("login", { token }).then(
      () => onLogin(),
      (fault) => showLogin(root, onLogin, fault.message),
    );
  const token = h("input", {
    name: "token",
    type: "password",
    required: true,
    autocomplete: "current-password",
  });
  document.title = "Log in · Écluse";
  render(
    root,
    h(
      "main.login",
      { key: "login" },
      form(
        { class: "card" },
        logIn,
        h("img", { src: "static/logo.svg", alt: "" }),
        h("h1", "Écluse"),
        h("p", "Outbound mail, at the pace that each provider takes it."),
        hint && notice("bad", sentence(hint)),
        field("Admin token or API key", token),
        h("button.primary", "Log in"),
      ),
      h(
        "p",
        "Unless the configuration sets it, the admin token is in the file ",
        h("code", "admin-token"),
        " of the data folder.",
      ),
    ),
  );
  root.querySelector("input").select();
}
