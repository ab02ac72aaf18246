// The flame graph: a button for each frame that is wide enough to see.
(() => {
  const box = byId("flame");
  if (!box) return;
  const ROW = 22;
  let total, root, frames, outer, focus;
  const share = (ns) => `${+((100 * ns) / total).toPrecision(2)}%`;
  const everything = () => root.name[0].toLowerCase() + root.name.slice(1);
  const search = byId("flame-search");
  // A file's name counts only if that is what is sought, since it would match every function in the file.
  const sought = (frame) => (/\.py|\//.test(search.value) ? frame.name : frame.name.replace(/(, defined in|^the top level of) .*/, ""));
  const matches = (frame) => search.value && sought(frame).toLowerCase().includes(search.value.toLowerCase());

  // `key` is "own" for the idle time, or else the position of the finding that blames other threads.
  function choose(key) {
    const flame = DATA.flames[key];
    const name = flame.whose ? `The work of ${flame.whose}` : DATA.hasGpu ? "All idle time" : "All time";
    total = flame.total;
    root = { depth: 0, start: 0, end: total, ns: total, kind: "group", name, caption: name };
    frames = flame.rows.flatMap((row, number) => unpack(row, 0, { depth: number + 1 }));
    // Outer calls that hold all of the time are hidden, except the user's own calls and the innermost two.
    outer = frames.filter((frame) => frame.ns > 0.995 * total).slice(0, -2).filter((frame) => frame.kind !== "user");
    search.oninput();
  }

  function button(frame, left, width, row) {
    const element = (frame.element = document.createElement("button"));
    element.className = `frame-${frame.kind}`;
    element.classList.toggle("found", Boolean(matches(frame)));
    element.ariaLabel = frame.name;
    element.tabIndex = frame === focus ? 0 : -1; // the graph is one stop for Tab, and has its own keys
    element.onkeydown = (event) => move(event, element);
    if (width * box.clientWidth > 28) element.textContent = `${frame.caption}  ·  ${share(frame.ns)}`;
    Object.assign(element.style, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${row * ROW}px` });
    element.onclick = () => enlarge(frame === focus ? root : frame);
    explain(element, [frame.name, `${duration(frame.ns)}, ${share(frame.ns)} of ${everything()}`]);
    return element;
  }

  function draw() {
    const folded = outer.filter((frame) => !matches(frame)), buttons = [];
    let rows = 0;
    for (const frame of [root, ...frames]) {
      const left = clamp((frame.start - focus.start) / focus.ns, 0, 1);
      const width = clamp((frame.end - focus.start) / focus.ns, 0, 1) - left;
      const isSought = frame.kind === "user" || matches(frame); // drawn however thin it is
      if (width <= 0 || (width * box.clientWidth < 2 && !isSought) || folded.includes(frame)) continue;
      const row = frame.depth - folded.filter((above) => above.depth < frame.depth && above.start <= frame.start && frame.start < above.end).length;
      buttons.push(button(frame, left, width, row));
      rows = Math.max(rows, row + 1);
    }
    box.replaceChildren(...buttons);
    box.style.height = `${rows * ROW}px`;
    if (folded.length) root.element.append(` (outer library calls not shown: ${folded.length})`);
    byId("flame-back").disabled = focus === root;
  }

  function move(event, from) {
    const [across, down] = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key] ?? [];
    if (across === undefined || event.altKey) return;
    event.preventDefault();
    const left = (element) => parseFloat(element.style.left);
    const row = [...box.children].filter((each) => each.offsetTop === from.offsetTop + down * ROW).sort((a, b) => left(a) - left(b));
    const above = row.findLast((each) => left(each) <= left(from) + 1e-3);
    const below = row.find((each) => left(each) >= left(from) - 1e-3 && each.offsetLeft < from.offsetLeft + from.offsetWidth);
    (across ? row[row.indexOf(from) + across] : down > 0 ? below : above)?.focus();
  }

  function enlarge(frame) {
    focus = frame;
    draw();
    frame.element.focus({ preventScroll: true });
  }

  // A match within a match adds no time.
  function timeFound() {
    let ns = 0, covered = 0;
    for (const frame of frames.filter(matches).sort((a, b) => a.start - b.start || b.ns - a.ns)) {
      ns += Math.max(frame.end - Math.max(frame.start, covered), 0);
      covered = Math.max(covered, frame.end);
    }
    return ns;
  }

  search.oninput = () => {
    const ns = timeFound();
    const found = ns ? `The outlined boxes hold ${share(ns)} of ${everything()}.` : "No box has that name.";
    byId("flame-found").value = search.value && found;
    focus = root;
    draw();
  };
  byId("flame-back").onclick = () => enlarge(root);
  const whose = byId("flame-whose");
  whose?.addEventListener("change", () => choose(whose.value));
  for (const link of document.querySelectorAll("[data-flame]")) {
    link.onclick = () => {
      choose((whose.value = link.dataset.flame));
      goTo(byId("flame-section"));
      root.element.focus({ preventScroll: true });
      showTooltip(); // it would cover the boxes that the reader came for
    };
  }
  choose(whose?.value ?? "own");
})();
