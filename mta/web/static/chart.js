// Throughput as stacked bars. They are plain elements, so they fit any width and take the theme's colours.

import { h } from "./dom.js";
import { number, shortNumber, toMinute, toSecond } from "./words.js";

const ROUND_STEPS = [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10];
const LOWEST_TOP = 60;

export function chart(steps, seconds) {
  const perMinute = (count) => Math.round((count * 60) / seconds);
  const peak = Math.max(...steps.map((step) => perMinute(step.delivered + step.failed)));
  const top = 2 * roundUp(Math.max(peak, LOWEST_TOP) / 2);
  const column = ({ at, delivered, failed }) =>
    h(
      ".column",
      { key: at, "data-time": new Date(at).getSeconds() === 0 && toMinute(at) },
      failed > 0 && h("i.failed", { "--share": perMinute(failed) / top }),
      delivered > 0 && h("i.delivered", { "--share": perMinute(delivered) / top }),
      h(
        "span.tip",
        h("b", toSecond(at)),
        `${number(delivered)} delivered, ${number(failed)} failed in ${seconds} s`,
      ),
    );
  const latest = perMinute(steps.at(-1).delivered);
  return h(
    ".chart",
    { role: "img", "aria-label": `${number(latest)} a minute now, and ${number(peak)} at the peak` },
    h(
      ".scale",
      [top, top / 2, 0].map((value) => h("span", shortNumber(value))),
    ),
    h(".plot", steps.map(column), !peak && h("p", "Nothing has left in the last 5 minutes.")),
  );
}

function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return magnitude * ROUND_STEPS.find((step) => step * magnitude >= value);
}
