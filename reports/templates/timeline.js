// The timeline: an overview of the window, and the excerpt's events. Times are ns from the excerpt's start.
(() => {
  const canvas = byId("timeline"), overview = byId("overview");
  if (!canvas) return;
  const T = DATA.timeline, AXIS = 22, STRIP = 34, GUTTER = 84, MAX_LINKS = 120;
  const LANES = { device: [32], stream: [17], calls: [17, "driver, OS"], ops: [17, "ops"], code: [17, "code"] };
  const isWork = (kind) => ["compute", "copy", "collective"].includes(kind);

  // Rows from top to bottom, each thread's under a heading.
  const rows = [], labels = [], launches = new Map();
  let height = AXIS + (T.steps.length ? 20 : 0), thread;
  for (const lane of T.lanes) {
    const [size, label] = LANES[lane.kind];
    if (label && lane.title !== thread) {
      labels.push({ text: `CPU: ${(thread = lane.title)}`, y: height + 22, bold: true });
      height += 32;
    }
    labels.push({ text: label ?? lane.title, y: height + size / 2, bold: lane.kind === "device" });
    for (const packed of lane.rows) {
      const row = { y: height, size, onHost: Boolean(label), lane };
      row.blocks = packed.map(([start, ns, name, kind, launch, latency]) => (
        { start, end: start + ns, name: T.names[name], kind: T.kinds[kind], launch, latency, row }));
      if (row.onHost) for (const block of row.blocks) if (block.launch !== undefined) launches.set(block.launch, block);
      rows.push(row);
      height += size + 1;
    }
    height += 4;
  }

  const linked = rows.filter((row) => row.lane.kind === "device").flatMap((row) => row.blocks).filter((block) => launches.has(block.launch));

  let from = 0, span = T.length, width, theme, pointed;
  const x = (time) => GUTTER + ((time - from) / span) * (width - GUTTER);
  const timeAt = (pixel) => from + ((pixel - GUTTER) / (width - GUTTER)) * span;
  const isVisible = (block) => block.end >= from && block.start <= from + span;
  const colour = (name) => DATA.parts[name]?.colour ?? theme.getPropertyValue(`--${name}`);

  function prepare(element, tall) {
    element.style.height = `${tall}px`;
    const density = Math.ceil(devicePixelRatio); // a fraction would leave seams between columns
    element.width = width * density;
    element.height = tall * density;
    const pen = element.getContext("2d");
    pen.scale(density, density);
    pen.textBaseline = "middle";
    return pen;
  }

  function fill(pen, style, ...rectangle) {
    pen.fillStyle = style;
    pen.fillRect(...rectangle);
  }

  function write(pen, text, left, y, room, style, bold) {
    pen.font = `${bold ? "600 " : ""}12px ${theme.fontFamily}`;
    const full = pen.measureText(text).width;
    const keep = Math.floor((text.length * room) / full) - 2;
    if (full > room && keep < 2) return;
    pen.fillStyle = style;
    pen.fillText(full > room ? `${text.slice(0, keep)}…` : text, left, y + 0.5, room);
  }

  // A column of pixels may hold many events, so it shows each part's share, with work at the bottom.
  function column(pen, shares, left, top, wide, tall) {
    const idle = Object.entries(shares).reduce((sum, [kind, share]) => sum + (isWork(kind) ? 0 : share), 0);
    const work = Object.entries(shares).reduce((sum, [kind, share]) => sum + (isWork(kind) ? share : 0), 0);
    let y = top + tall;
    for (const kind in DATA.parts) {
      if (!shares[kind]) continue;
      const size = tall * shares[kind] * (isWork(kind) ? clamp((1 - idle) / work, 0, 1) : 1); // streams overlap
      fill(pen, colour(kind), left, (y -= size), wide, size);
    }
  }

  function drawRow(pen, row) {
    const blocks = row.blocks.filter(isVisible), columns = [];
    let painted = -1;
    for (const block of blocks) {
      const left = Math.max(x(block.start), GUTTER), right = Math.min(x(block.end), width);
      if (!row.onHost) {
        for (let pixel = Math.floor(left); pixel < right; pixel++) {
          const shares = (columns[pixel] ??= {});
          shares[block.kind] = (shares[block.kind] ?? 0) + Math.min(right, pixel + 1) - Math.max(left, pixel);
        }
      } else if (right > painted) {
        fill(pen, colour(block.kind), left, row.y, Math.max(right - left - (right - left > 3), 0.6), row.size);
        painted = left + 0.6;
      }
    }
    columns.forEach((shares, pixel) => column(pen, shares, pixel, row.y, 1, row.size));
    let written = 0;
    for (const block of blocks) {
      const left = Math.max(x(block.start), GUTTER), room = Math.min(x(block.end), width) - left;
      if (isWork(block.kind) && room > 5) fill(pen, colour("card"), left - 0.25, row.y, 0.5, row.size);
      if (room < 30 || left < written) continue;
      const text = caption(block.name) || title(block);
      const onDark = ["compute", "collective", "communication", "warmup", "device_wait"].includes(block.kind);
      write(pen, text, left + 4, row.y + row.size / 2, room - 7, row.onHost ? colour("ink") : onDark ? "#fff" : "#000");
      written = left + room - 1;
    }
  }

  function drawLinks(pen) {
    const work = linked.filter(isVisible);
    const chosen = linked.filter((block) => block.launch === pointed?.launch);
    pen.strokeStyle = colour("ink");
    for (const [blocks, alpha] of [[work.length <= MAX_LINKS ? work : [], 0.3], [chosen.slice(0, MAX_LINKS), 1]]) {
      pen.globalAlpha = alpha;
      pen.beginPath();
      for (const block of blocks) {
        const launch = launches.get(block.launch);
        pen.moveTo(x(launch.start), launch.row.y);
        pen.lineTo(x(block.start), block.row.y + block.row.size);
      }
      pen.stroke();
    }
  }

  function drawAxis(pen) {
    const rough = (span * 110) / (width - GUTTER), power = 10 ** Math.floor(Math.log10(rough));
    const every = Math.max(power * [1, 2, 5, 10].find((factor) => factor * power >= rough), 1);
    for (let tick = Math.ceil((from + T.origin) / every); tick * every <= from + span + T.origin; tick++) {
      const left = x(tick * every - T.origin);
      fill(pen, colour("line"), left, 4, 1, height);
      if (width - left > 50) write(pen, tick ? duration(tick * every, every) : "0", left + 4, 10, 105, colour("soft"));
    }
    for (const [start, ns, number] of T.steps) {
      const left = Math.max(x(start), GUTTER), room = Math.min(x(start + ns), width) - left;
      if (room <= 0) continue;
      fill(pen, colour("fill"), left, AXIS, room - (room > 3), 17);
      if (room > 46) write(pen, `Step ${number}`, left + 4, AXIS + 8.5, room - 6, colour("soft"));
    }
  }

  function drawOverview() {
    const pen = prepare(overview, STRIP + 14), scale = width / T.window;
    T.slices.forEach((causes, number) => {
      const start = number * T.sliceNs, ns = Math.min(T.sliceNs, T.window - start), left = Math.round(start * scale);
      const shares = Object.fromEntries(Object.entries(causes).map(([cause, idle]) => [cause, idle / ns]));
      column(pen, { ...shares, compute: 1 }, left, 4, Math.round((start + ns) * scale) - left, STRIP);
    });
    if (T.length < T.window) fill(pen, colour("soft"), T.offset * scale, STRIP + 10, Math.max(T.length * scale, 4), 4);
    pen.strokeStyle = colour("ink");
    pen.lineWidth = 2;
    pen.strokeRect((T.offset + from) * scale + 1, 1, Math.max(span * scale - 2, 2), STRIP + 6);
  }

  function draw() {
    theme = getComputedStyle(canvas);
    width = canvas.clientWidth;
    const pen = prepare(canvas, height);
    drawAxis(pen);
    for (const row of rows) drawRow(pen, row);
    drawLinks(pen);
    pen.clearRect(0, 0, GUTTER, height);
    for (const { text, y, bold } of labels) write(pen, text, 0, y, text.startsWith("CPU: ") ? width : GUTTER - 4, colour(bold ? "ink" : "soft"), bold);
    drawOverview();
  }

  function show(start, ns) {
    span = clamp(ns, Math.min(100, T.length), T.length);
    from = clamp(start, 0, T.length - span);
    byId("view").value = `${duration(span)}, from ${duration(T.origin + from, span / 100)} into the trace`;
    draw();
  }

  const zoom = (factor, around = from + span / 2) => {
    const ns = clamp(span * factor, Math.min(100, T.length), T.length);
    show(around - ((around - from) * ns) / span, ns);
  };
  const title = (block) => (DATA.hasGpu && !isWork(block.kind) ? "Idle: " : "") + (DATA.parts[block.kind]?.title ?? "");

  function point(event) {
    const row = rows.find((row) => event.offsetY >= row.y && event.offsetY <= row.y + row.size);
    const time = timeAt(event.offsetX), slack = (2 * span) / width;
    const near = (margin) => row?.blocks.findLast((block) => block.start - margin <= time && time <= block.end + margin);
    const block = event.offsetX < GUTTER ? undefined : near(0) ?? near(slack);
    if (block !== pointed) (pointed = block), draw();
    showTooltip(event, block && [
      block.name || title(block),
      duration(block.end - block.start),
      !block.name && DATA.hasGpu && DATA.parts[block.kind]?.meaning,
      block.latency !== undefined && `Started ${duration(block.latency)} after its launch`,
    ]);
  }

  let grabbed;
  canvas.onpointerdown = (event) => (canvas.setPointerCapture(event.pointerId), (grabbed = timeAt(event.offsetX)), point(event));
  canvas.onpointermove = (event) => {
    if (!canvas.hasPointerCapture(event.pointerId)) return point(event);
    showTooltip();
    show(from + grabbed - timeAt(event.offsetX), span);
  };
  canvas.onpointerleave = () => ((pointed = undefined), showTooltip(), draw());
  canvas.ondblclick = (event) => zoom(event.shiftKey ? 4 : 1 / 4, timeAt(event.offsetX));
  canvas.addEventListener("wheel", (event) => {
    // A plain wheel scrolls the page, as a reader expects.
    if (event.ctrlKey || event.metaKey) zoom(Math.exp(clamp(event.deltaY, -50, 50) / 100), timeAt(event.offsetX));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) show(from + (event.deltaX * span) / width, span);
    else return;
    event.preventDefault();
  }, { passive: false });
  canvas.onkeydown = (event) => {
    const factor = { "+": 0.5, "=": 0.5, "-": 2 }[event.key], move = { ArrowLeft: -0.2, ArrowRight: 0.2 }[event.key];
    if (factor) zoom(factor);
    if (move) show(from + move * span, span);
  };
  overview.onpointerdown = overview.onpointermove = (event) => {
    if (event.buttons) show((event.offsetX / width) * T.window - T.offset - span / 2, span);
  };
  const showStep = () => show(...(T.typical ?? [0, T.length]));
  byId("zoom-in").onclick = () => zoom(0.5);
  byId("zoom-out").onclick = () => zoom(2);
  byId("zoom-all").onclick = () => show(0, T.length);
  byId("zoom-step")?.addEventListener("click", showStep);
  addEventListener("resize", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  showStep();
})();
