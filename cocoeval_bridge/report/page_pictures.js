// Pictures with their shapes, as SVG. Users' text only ever becomes a text node.
const data = JSON.parse(document.getElementById("data").textContent);
const SVG_TAGS = ["svg", "g", "image", "polygon", "polyline", "path", "circle", "text"];
const HIDDEN_AT_FIRST = ["found object"]; // the true positives lie on them
const ZOOM = 4;

function element(tag, attributes = {}, ...children) {
  const made = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function frameArea({ frame: [x1, y1, x2, y2, x3, y3, x4, y4] }) {
  return Math.abs((x3 - x1) * (y4 - y2) - (x4 - x2) * (y3 - y1));
}

function drawing(view) {
  const [x, y, width, height] = view.window;
  const svg = element("svg", { class: "view", viewBox: view.window.join(" "), role: "img", "aria-label": view.name });
  svg.style.fontSize = `${Math.max(width, height) / (view.legend ? 45 : 16)}px`;
  if (view.picture) svg.append(element("image", { href: view.picture, x, y, width, height, preserveAspectRatio: "none" }));
  // Small shapes go on top, where the pointer can reach them; a wrong class goes above the miss that it causes.
  const depth = (shape) => frameArea(shape) * (shape.outcome === "wrong class" ? 0.25 : 1);
  for (const shape of [...view.shapes].sort((a, b) => depth(b) - depth(a))) {
    const group = element("g", { "data-outcome": shape.outcome, color: data.colours[shape.outcome] });
    const ends = shape.frame.filter((_, index) => index % 2);
    const isObject = shape.outcome === "missed" || shape.outcome.endsWith("object");
    const place = {
      x: Math.max(x, Math.min(...shape.frame.filter((_, index) => index % 2 === 0))),
      y: isObject ? Math.min(y + height, Math.max(...ends)) : Math.max(y, Math.min(...ends)),
      dy: isObject ? "-0.3em" : "1em",
    };
    group.append(element("polygon", { points: shape.frame.join(" ") }), element("text", place, shape.text));
    if (shape.strokes) group.append(element("path", { d: shape.strokes }));
    group.classList.toggle("subject", !view.legend && shape === view.shapes.at(-1));
    svg.append(group);
  }
  return svg;
}

function checkbox(text, isOn, change) {
  const box = element("input", { type: "checkbox" });
  box.checked = isOn;
  box.addEventListener("change", () => change(box.checked));
  change(isOn);
  return element("label", {}, box, ` ${text}`);
}

// The legend, whose entries show and hide their layers.
function layers(view, figure) {
  const present = new Set(view.shapes.map((shape) => shape.outcome));
  const outcomes = Object.keys(data.colours).filter((each) => view.legend?.[each] || present.has(each));
  const entries = outcomes.map((outcome) => {
    const entry = checkbox(view.legend?.[outcome] ?? outcome, !(view.legend && HIDDEN_AT_FIRST.includes(outcome)), (isOn) => {
      for (const group of figure.querySelectorAll(`[data-outcome="${outcome}"]`)) group.classList.toggle("off", !isOn);
      for (const kind of outcome === "false positive" ? data.falseKinds : []) {
        const box = figure.querySelector(`[data-layer="${kind}"] input`);
        if (box && box.checked !== isOn) box.click();
      }
    });
    entry.dataset.layer = outcome;
    entry.style.color = data.colours[outcome];
    return entry;
  });
  const names = checkbox("names and scores", false, (isOn) => figure.classList.toggle("named", isOn));
  return element("div", { class: "layers" }, ...entries, names);
}

function caption(view) {
  const remarks = [
    view.remark,
    view.window && !view.picture && "picture not found",
    view.hidden && `${view.hidden} shapes are not drawn`,
  ];
  const where = element("span", { class: "soft" }, [view.name, ...remarks.filter(Boolean)].join("; "));
  const what = view.caption ? [element("b", {}, view.caption), ` (${view.outcome})`, element("br")] : [];
  return element("figcaption", {}, ...what, where);
}

function enlarge(view) {
  const svg = drawing(view);
  const figure = element("figure", {}, svg, caption(view), element("p", { class: "soft" }, "Click to zoom in and out."));
  svg.after(layers(view, figure));
  const [whole, fontSize] = [svg.getAttribute("viewBox"), parseFloat(svg.style.fontSize) / 1.5];
  svg.style.fontSize = `${fontSize}px`;
  svg.addEventListener("click", (event) => {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    const [width, height] = view.window.slice(2).map((side) => side / ZOOM);
    const zoomsIn = svg.getAttribute("viewBox") === whole;
    svg.setAttribute("viewBox", zoomsIn ? [at.x - width / 2, at.y - height / 2, width, height].join(" ") : whole);
    svg.style.fontSize = `${zoomsIn ? fontSize / ZOOM : fontSize}px`;
  });
  document.querySelector("#enlarged > div").replaceChildren(figure);
  document.getElementById("enlarged").showModal();
}

function picture(view) {
  const figure = element("figure", {}, caption(view));
  if (!view.window) return figure;
  const svg = drawing(view);
  svg.tabIndex = 0;
  svg.addEventListener("click", () => enlarge(view));
  svg.addEventListener("keyup", (event) => event.key === "Enter" && enlarge(view));
  figure.insertBefore(svg, view.legend ? null : figure.firstChild);
  if (view.legend) figure.append(layers(view, figure));
  return figure;
}

function fill(id, children) {
  const none = element("p", { class: "soft" }, "None.");
  document.getElementById(id).replaceChildren(...(children.length ? children : [none]));
}

fill("to-check", data.toCheck.map(picture));
for (const [index, view] of data.images.entries()) {
  document.getElementById("worst-images").appendChild(picture(view)).id = `image-${index + 1}`;
}
