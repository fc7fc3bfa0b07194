// Makes each graph that explorer.py has written interactive. A model's names are only ever set as text.
for (const root of document.querySelectorAll(".armjit-graph:not(.ready)")) {
  const MOST_RESULTS = 100;
  const { pages, boxes } = JSON.parse(root.querySelector("script").textContent);
  root.querySelector("img").remove();
  root.classList.add("ready");

  const add = (parent, tag, properties = {}) => parent.appendChild(Object.assign(document.createElement(tag), properties));
  const addButton = (parent, textContent, onclick, title = "") => add(parent, "button", { textContent, onclick, title });
  const [bar, tabs, canvas, side] = ["bar", "tabs", "canvas", "side"].map((className) => add(root, "div", { className }));
  const path = add(bar, "span", { className: "path" });
  const search = add(bar, "input", { type: "search", placeholder: "Find a layer", oninput: find });
  addButton(bar, "+", () => zoom(1.3), "Zoom in");
  addButton(bar, "\u2212", () => zoom(1 / 1.3), "Zoom out");
  addButton(bar, "Fit", fit);

  let page, svg, whole, view;
  let found = [];

  // The boxes that were opened to reach this page, the outermost first.
  function boxesAround(number) {
    const parent = pages[number].parent;
    return parent ? [...boxesAround(boxes[parent].page), parent] : [];
  }

  function show(number, chosen) {
    page = number;
    canvas.innerHTML = pages[page].svg;
    svg = canvas.firstChild;
    whole = svg.getAttribute("viewBox").split(" ").map(Number);
    const around = boxesAround(page);
    path.replaceChildren();
    for (const each of [...around.map((id) => boxes[id].page), page]) {
      addButton(path, pages[each].title, () => show(each)).classList.toggle("current", each === page);
    }
    tabs.replaceChildren();
    const siblings = around.length ? boxes[around.at(-1)].opens : [];
    for (const [index, each] of siblings.length > 1 ? siblings.entries() : []) {
      const tab = addButton(tabs, index + 1, () => show(each), pages[each].time);
      tab.style.background = pages[each].colour;
      tab.classList.toggle("current", each === page);
    }
    mark(chosen);
    fit();
  }

  function mark(chosen) {
    const matching = new Set(found.flatMap((id) => [id, ...boxesAround(boxes[id].page)]));
    for (const node of svg.querySelectorAll("g[id]")) {
      node.classList.toggle("match", matching.has(node.id));
      node.classList.toggle("chosen", node.id === chosen);
    }
    side.replaceChildren();
    for (const [heading, ...lines] of chosen ? boxes[chosen].details : []) {
      const paragraph = add(side, "p");
      add(paragraph, "b", { textContent: heading });
      paragraph.append("\n" + lines.join("\n"));
    }
    if (search.value) {
      add(side, "p", { textContent: `${found.length} found` });
      for (const id of found.slice(0, MOST_RESULTS)) {
        const [heading, name = ""] = matchIn(id);
        addButton(side, `${heading}: ${name.split(";")[0]}`, () => show(boxes[id].page, id));
      }
    } else if (!chosen) {
      add(side, "p", { textContent: "Click a block to open it, or a layer to see its tensors.\n\nDrag to move. The wheel zooms after a click, or with Ctrl." });
    }
  }

  // After a ";", TensorFlow lists the names of other layers, so a layer's type and own name come first.
  function matchIn(id) {
    const matches = (lines) => lines.join(" ").toLowerCase().includes(search.value.toLowerCase());
    const { details } = boxes[id];
    return details.find(([heading, name = ""]) => matches([heading, name.split(";")[0]])) ?? details.find(matches);
  }

  function find() {
    found = search.value ? Object.keys(boxes).filter(matchIn) : [];
    mark();
  }

  function setView(x, y, width, height) {
    view = { x, y, width, height };
    svg.setAttribute("viewBox", `${x} ${y} ${width} ${height}`);
  }

  // A small page is not blown up to fill the canvas.
  function fit() {
    const [x, y, ownWidth, ownHeight] = whole;
    const width = Math.max(ownWidth, canvas.clientWidth / 1.8);
    const height = Math.max(ownHeight, canvas.clientHeight / 1.8);
    setView(x - (width - ownWidth) / 2, y - (height - ownHeight) / 2, width, height);
  }

  function zoom(factor, centre = { x: view.x + view.width / 2, y: view.y + view.height / 2 }) {
    const x = centre.x - (centre.x - view.x) / factor;
    const y = centre.y - (centre.y - view.y) / factor;
    setView(x, y, view.width / factor, view.height / factor);
  }

  const pointOf = (event) => new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
  let grabbed, distance;

  // The wheel must still scroll a notebook that passes under the pointer.
  canvas.tabIndex = 0;
  canvas.onwheel = (event) => {
    if (!event.ctrlKey && document.activeElement !== canvas) return;
    event.preventDefault();
    zoom(event.deltaY < 0 ? 1.15 : 1 / 1.15, pointOf(event));
  };
  canvas.onpointerdown = (event) => ([grabbed, distance] = [pointOf(event), 0]);
  canvas.onpointermove = (event) => {
    if (!grabbed || !event.buttons) return void (grabbed = null);
    const point = pointOf(event);
    distance += Math.abs(event.movementX) + Math.abs(event.movementY);
    setView(view.x + grabbed.x - point.x, view.y + grabbed.y - point.y, view.width, view.height);
  };
  canvas.onclick = (event) => {
    if (distance > 4) return;
    const id = event.target.closest(".node")?.id;
    const inner = boxes[id]?.opens ?? [];
    // Of a block's repetitions, the first that has what is searched for.
    const holds = (each) => found.some((match) => [match, ...boxesAround(boxes[match].page)].some((x) => boxes[x].page === each));
    if (inner.length) show(inner.find(holds) ?? inner[0]);
    else mark(boxes[id] && id);
  };
  show(0);
}
