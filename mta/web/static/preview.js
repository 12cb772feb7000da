// What an edit of the rules would do, and its confirmation against the version that was previewed.

import * as api from "./api.js";
import { h } from "./dom.js";
import { aside, button, notice, table } from "./parts.js";
import { counted, localised, number, span } from "./words.js";

const STALE = 409;

/** `back` returns to the step that built the edit. */
export async function preview(dialog, edit, back, { isAgain = false } = {}) {
  const { version, changes, warnings, also_binding, impact } = await api.post("limits/preview", {
    edit,
    tz: api.zone,
  });
  const confirm = async () => {
    try {
      const done = await api.post("limits/confirm", { edit, version, by: "dashboard" });
      dialog.finish(`Done. The rules are now at version ${done.version}.`);
    } catch (fault) {
      if (fault.status !== STALE) throw fault;
      await preview(dialog, edit, back, { isAgain: true });
    }
  };
  dialog.show({
    name: `preview of ${version}`,
    body: [
      isAgain &&
        notice(
          "held",
          h("strong", "The rules changed meanwhile, so nothing was done."),
          " This is a new preview.",
        ),
      section(
        "What changes",
        changes.length ? difference(changes) : h("p", "Nothing: the rules already say so."),
      ),
      warnings.map((warning) => notice("warning", h("strong", "Warning: "), warning)),
      changes.length > 0 && section("Mail that it touches", touched(impact)),
      also_binding.length > 0 &&
        section(
          "Rules that still bind",
          h(
            "ul",
            also_binding.map((line) => h("li", line)),
          ),
        ),
    ],
    buttons: back && button("Back", back),
    // An undo that changes nothing still steps back in the history.
    action: (changes.length > 0 || edit.action === "undo") && "Confirm",
    submit: confirm,
  });
}

/** Each line begins with add, change or remove. */
export function difference(changes) {
  const line = (change) => {
    const [verb, ...rest] = localised(change).split(" ");
    return h(
      "li",
      h("b", { class: { add: "good", remove: "bad" }[verb] ?? "held" }, verb),
      " ",
      h("span", rest.join(" ")),
    );
  };
  return h("ul.difference", changes.map(line));
}

const section = (title, body) => h("section", h("h3", title), body);

function touched({ waiting, destinations, destinations_total: total }) {
  if (!total) return h("p", "No queued mail. It applies to what comes next.");
  const drain = (at, words) => [at && h("b", span(Date.now(), at)), aside(words)];
  const columns = [
    {
      title: "Destination",
      class: "lead",
      cell: (one) => [one.name, aside(`${number(one.waiting)} waiting`)],
    },
    { title: "Drain time now", cell: (one) => drain(one.drained_at_before, one.sentence_before) },
    { title: "After the edit", cell: (one) => drain(one.drained_at_after, one.sentence_after) },
  ];
  return [
    h("p", `${counted(waiting, "queued message")}, for ${counted(total, "destination")}.`),
    h(".framed", table(columns, destinations, { key: (one) => `${one.route} ${one.name}` })),
    total > destinations.length && aside(`And ${number(total - destinations.length)} more, with less mail.`),
  ];
}
