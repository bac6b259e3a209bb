// The view of one class, and the links that lead to it.
const choice = document.getElementById("class-choice");

function curve(chosen) {
  const line = (values, stroke, width) => {
    // As steps: a sample holds at least up to the recall at which it was taken.
    const x = (index) => (100 * Math.max(index, 0)) / (values.length - 1);
    const points = values.map((value, index) => `${x(index - 1)},${100 - value / 10} ${x(index)},${100 - value / 10}`);
    return element("polyline", { points: points.join(" "), stroke, "stroke-width": width });
  };
  const text = (x, y, words, anchor = "middle") => element("text", { x, y, "text-anchor": anchor }, words);
  const axes = [
    element("path", { d: "M0 0V100H100", stroke: "#222", "stroke-width": 0.3 }),
    ...[0, 0.5, 1].flatMap((each) => [text(100 * each, 106, each), text(-2, 101.5 - 100 * each, each, "end")]),
    text(50, 112, "recall; grey: the mean of all classes"),
    text(-10, -4, "precision", "start"),
  ];
  const lines = [line(data.meanCurve, "#bbb", 0.6), line(chosen.curve, "#0072b2", 1)];
  const cut = chosen.cut ? [element("circle", { cx: 100 * chosen.cut.R, cy: 100 - 100 * chosen.cut.P, r: 1.8 })] : [];
  const description = { class: "curve", viewBox: "-12 -10 118 125", role: "img", "aria-label": chosen.name };
  return element("svg", description, ...axes, ...lines, ...cut);
}

function bars(pairs) {
  const most = Math.max(1, ...pairs.map(([, count]) => count));
  return pairs.map(([name, count]) =>
    element("div", { class: "bar", style: `--share: ${(100 * count) / most}%` }, element("span", {}, name), element("b", {}, count)),
  );
}

function cutSentence({ cut }) {
  if (!cut) return "No detection finds any of its objects.";
  return `Its best F1 is at confidence ${cut.conf}: precision ${cut.P.toFixed(3)}, recall ${cut.R.toFixed(3)}.`;
}

function showClass() {
  const chosen = data.classes[choice.selectedIndex];
  fill("class-curve", [curve(chosen)]);
  fill("class-cut", [cutSentence(chosen)]);
  fill("class-taken-for", bars(chosen.takenFor));
  fill("class-really-is", bars(chosen.reallyIs));
  fill("class-errors", bars(chosen.errors));
  fill("class-all-errors", bars(chosen.allErrors));
  fill("class-false", chosen.false.map(picture));
  fill("class-missed", chosen.missed.map(picture));
}

const places = new Map(data.classes.map((each, index) => [each.name, index]));
for (const link of document.querySelectorAll(".to-class")) {
  if (!places.has(link.textContent)) link.removeAttribute("href"); // it has no object, and so no view
}
document.addEventListener("click", ({ target }) => {
  if (!target.matches(".to-class[href]")) return;
  choice.selectedIndex = places.get(target.textContent);
  showClass();
});
choice.append(...data.classes.map((each) => new Option(`${each.name} (${each.summary})`, each.name)));
choice.addEventListener("change", showClass);
choice.selectedIndex = places.get(document.querySelector("#weakest a")?.textContent) ?? 0;
if (data.classes.length) showClass();
