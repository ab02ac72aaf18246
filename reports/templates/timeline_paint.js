// Draws the timeline and its overview. `view` says what to show: see timeline.js.
function timelinePainter(canvas, overview, view) {
  const STRIP = 34, MAX_LINKS = 120;
  let width, theme;
  const x = (time) => GUTTER + ((time - view.from) / view.span) * (width - GUTTER);
  const timeAt = (pixel) => view.from + ((pixel - GUTTER) / (width - GUTTER)) * view.span;
  const isVisible = (block) => block.end >= view.from && block.start <= view.from + view.span;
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
    let idle = 0, work = 0;
    for (const [kind, share] of Object.entries(shares)) {
      if (isWork(kind)) work += share;
      else idle += share;
    }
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
      const text = block.caption || title(block);
      const onDark = ["compute", "collective", "communication", "warmup", "device_wait"].includes(block.kind);
      write(pen, text, left + 4, row.y + row.size / 2, room - 7, row.onHost ? colour("ink") : onDark ? "#fff" : "#000");
      written = left + room - 1;
    }
  }

  function drawLinks(pen) {
    const { linked, launches } = view.excerpt;
    const work = linked.filter(isVisible);
    const chosen = linked.filter((block) => block.launch === view.pointed?.launch);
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

  // Ticks fall on round times, about 110 pixels apart.
  function drawTicks(pen, from, span, left, top, tall) {
    const rough = (span * 110) / (width - left), power = 10 ** Math.floor(Math.log10(rough));
    const every = Math.max(power * [1, 2, 5, 10].find((factor) => factor * power >= rough), 1);
    for (let tick = Math.ceil(from / every); tick * every <= from + span; tick++) {
      const at = left + ((tick * every - from) / span) * (width - left);
      fill(pen, colour("line"), at, top, 1, tall);
      if (width - at > 50) write(pen, tick ? duration(tick * every, every) : "0", at + 4, top + 6, 105, colour("soft"));
    }
  }

  function drawSteps(pen) {
    for (const [start, ns, number] of view.excerpt.steps) {
      const left = Math.max(x(start), GUTTER), room = Math.min(x(start + ns), width) - left;
      if (room <= 0) continue;
      fill(pen, colour("fill"), left, AXIS, room - (room > 3), 17);
      if (room > 46) write(pen, `Step ${number}`, left + 4, AXIS + 8.5, room - 6, colour("soft"));
    }
  }

  function outline(pen, { start, end }, top, tall) {
    pen.globalAlpha = 1;
    pen.strokeStyle = colour("ink");
    pen.lineWidth = 2;
    pen.strokeRect(x(start), top, Math.max(x(end) - x(start), 1), tall);
  }

  function drawOverview() {
    const pen = prepare(overview, STRIP + 32), scale = width / WINDOW_NS;
    drawTicks(pen, WINDOW_START, WINDOW_NS, 0, STRIP + 17, 14);
    DATA.slices.forEach((causes, number) => {
      const start = number * DATA.sliceNs, ns = Math.min(DATA.sliceNs, WINDOW_NS - start), left = Math.round(start * scale);
      const shares = Object.fromEntries(Object.entries(causes).map(([cause, idle]) => [cause, idle / ns]));
      column(pen, { ...shares, compute: 1 }, left, 4, Math.round((start + ns) * scale) - left, STRIP);
    });
    for (const { start, end } of DATA.excerpts) {
      if (end - start < WINDOW_NS) fill(pen, colour("soft"), (start - WINDOW_START) * scale, STRIP + 10, Math.max((end - start) * scale, 4), 4);
    }
    pen.strokeStyle = colour("ink");
    pen.lineWidth = 2;
    pen.strokeRect((view.from - WINDOW_START) * scale + 1, 1, Math.max(view.span * scale - 2, 2), STRIP + 6);
  }

  function draw() {
    const { rows, labels, height } = view.excerpt;
    theme = getComputedStyle(canvas);
    width = canvas.clientWidth;
    const pen = prepare(canvas, height);
    drawTicks(pen, view.from, view.span, GUTTER, 4, height);
    drawSteps(pen);
    for (const row of rows) drawRow(pen, row);
    drawLinks(pen);
    if (view.marked) outline(pen, view.marked, AXIS - 2, height - AXIS + 1);
    if (view.pointed) outline(pen, view.pointed, view.pointed.row.y, view.pointed.row.size);
    pen.clearRect(0, 0, GUTTER - 1, height);
    for (const { text, y, bold } of labels) write(pen, text, 0, y, text.startsWith("CPU: ") ? width : GUTTER - 4, colour(bold ? "ink" : "soft"), bold);
    drawOverview();
  }

  return { draw, x, timeAt };
}
