// The flame graph: a button for each frame that is wide enough to see.
(() => {
  const box = byId("flame");
  if (!box) return;
  const ROW = 22;
  const { total } = DATA.flame, everything = DATA.hasGpu ? "All idle time" : "All time";
  const root = { depth: 0, start: 0, end: total, ns: total, kind: "group", name: everything, caption: everything };
  const frames = DATA.flame.rows.flatMap((row, number) => unpack(row, 0, { depth: number + 1 }));
  const share = (ns) => `${+((100 * ns) / total).toPrecision(2)}%`;
  const search = byId("flame-search");
  const matches = (frame) => search.value && frame.name.toLowerCase().includes(search.value.toLowerCase());
  // Outer calls that hold all of the time are hidden, except the user's own calls and the innermost two.
  const outer = frames.filter((frame) => frame.ns > 0.995 * total).slice(0, -2).filter((frame) => frame.kind !== "user");
  let focus = root;

  function button(frame, left, width, row) {
    const element = (frame.element = document.createElement("button"));
    element.className = `frame-${frame.kind}`;
    element.classList.toggle("found", Boolean(matches(frame)));
    element.ariaLabel = frame.name;
    if (width * box.clientWidth > 28) element.textContent = `${frame.caption}  ·  ${share(frame.ns)}`;
    Object.assign(element.style, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${row * ROW}px` });
    element.onclick = () => enlarge(frame === focus ? root : frame);
    explain(element, [frame.name, `${duration(frame.ns)}, ${share(frame.ns)} of ${root.name.toLowerCase()}`]);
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
    const found = ns ? `The outlined boxes hold ${share(ns)} of ${root.name.toLowerCase()}.` : "No box has that name.";
    byId("flame-found").value = search.value && found;
    focus = root;
    draw();
  };
  byId("flame-back").onclick = () => enlarge(root);
  draw();
})();
