// The flame graph: a button for each frame that is wide enough to see.
(() => {
  const box = byId("flame");
  if (!box) return;
  const ROW = 22;
  const { total, names } = DATA.flame;
  const root = { depth: 0, offset: 0, ns: total, kind: "group", name: DATA.hasGpu ? "All idle time" : "All time" };
  const frames = DATA.flame.frames.map(([depth, offset, ns, kind, name]) => ({ depth: depth + 1, offset, ns, kind, name: names[name] }));
  // Outer calls that hold all of the time say nothing, so only the last two get a row.
  const outer = frames.filter((frame) => frame.ns > 0.995 * total).slice(0, -2);
  const rowOf = (frame) => frame.depth && frame.depth - outer.length;
  const share = (frame) => `${+((100 * frame.ns) / total).toPrecision(2)}%`;

  function button(frame, left, width, focus) {
    const element = document.createElement("button");
    element.className = `frame-${frame.kind}`;
    if (width * box.clientWidth > 28) element.textContent = `${caption(frame.name)}  ·  ${share(frame)}`;
    else element.tabIndex = -1;
    if (frame === root && outer.length) element.append(` (outer calls not shown: ${outer.length})`);
    Object.assign(element.style, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${rowOf(frame) * ROW}px` });
    element.onclick = () => draw(frame === focus ? root : frame);
    element.onpointermove = (event) => showTooltip(event, [frame.name, `${duration(frame.ns)}, ${share(frame)} of ${root.name.toLowerCase()}`]);
    element.onpointerleave = () => showTooltip();
    return element;
  }

  function draw(focus) {
    const buttons = [];
    let depth = 0;
    for (const frame of [root, ...frames]) {
      const left = clamp((frame.offset - focus.offset) / focus.ns, 0, 1);
      const width = clamp((frame.offset + frame.ns - focus.offset) / focus.ns, 0, 1) - left;
      if (width * box.clientWidth < 2 || (frame !== root && rowOf(frame) < 1)) continue;
      buttons.push(button(frame, left, width, focus));
      depth = Math.max(depth, rowOf(frame));
    }
    box.replaceChildren(...buttons);
    box.style.height = `${(depth + 1) * ROW}px`;
    showTooltip();
  }
  draw(root);
})();
