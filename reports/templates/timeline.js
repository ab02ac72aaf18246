// The timeline's controls. Times are ns from the trace's first event.
(() => {
  const canvas = byId("timeline"), overview = byId("overview");
  if (!canvas) return;
  const excerpts = DATA.excerpts.map(layOut), [main] = excerpts;
  const SHORTEST_VIEW = 100, DRAG_PIXELS = 6;
  // The view shows `span` ns of one excerpt, starting at `from`. `pointed` is the block that the tooltip describes, and
  // `marked` is the stretch that a clicked link points to.
  const view = { excerpt: main };
  const { draw, x, timeAt } = timelinePainter(canvas, overview, view);

  function show(from, span, excerpt = view.excerpt) {
    if (excerpt !== view.excerpt) view.pointed = undefined;
    const length = excerpt.end - excerpt.start;
    view.excerpt = excerpt;
    view.span = clamp(span, Math.min(SHORTEST_VIEW, length), length);
    view.from = clamp(from, excerpt.start, excerpt.end - view.span);
    byId("view").value = `${duration(view.span)}, from ${duration(view.from, view.span / 100)} into the trace`;
    byId("overflowed").hidden = !excerpt.overflowed;
    draw();
  }

  function zoom(factor, around = view.from + view.span / 2) {
    const span = Math.max(view.span * factor, SHORTEST_VIEW);
    show(around - ((around - view.from) * span) / view.span, span);
  }

  function point(block, at) {
    if (block !== view.pointed) {
      view.pointed = block;
      draw();
    }
    showTooltip(at, block && [
      block.name || title(block),
      duration(block.ns),
      !block.name && DATA.hasGpu && DATA.parts[block.kind]?.meaning,
      block.latency !== undefined && `Started ${duration(block.latency)} after its launch`,
    ]);
  }

  // These handlers serve both the mouse and touch.
  function blockAt({ offsetX, offsetY }) {
    const row = view.excerpt.rows.find((row) => offsetY >= row.y && offsetY <= row.y + row.size);
    const time = timeAt(offsetX), slack = timeAt(offsetX + 2) - time;
    const near = (margin) => row?.blocks.findLast((block) => block.start - margin <= time && time <= block.end + margin);
    return offsetX < GUTTER ? undefined : near(0) ?? near(slack);
  }

  let grabbed;
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    grabbed = { pixel: event.offsetX, time: timeAt(event.offsetX) };
  };
  canvas.onclick = (event) => grabbed?.dragging || point(blockAt(event), event);
  canvas.onpointermove = (event) => {
    if (!canvas.hasPointerCapture(event.pointerId)) return point(blockAt(event), event);
    grabbed.dragging ||= Math.abs(event.offsetX - grabbed.pixel) > DRAG_PIXELS; // a tap is never quite still
    if (!grabbed.dragging) return;
    showTooltip();
    show(view.from + grabbed.time - timeAt(event.offsetX), view.span);
  };
  canvas.onpointerleave = (event) => event.pointerType !== "touch" && point();
  canvas.ondblclick = (event) => zoom(event.shiftKey ? 4 : 1 / 4, timeAt(event.offsetX));
  canvas.addEventListener("wheel", (event) => {
    // A plain wheel scrolls the page, as a reader expects.
    if (event.ctrlKey || event.metaKey) zoom(Math.exp(clamp(event.deltaY, -50, 50) / 100), timeAt(event.offsetX));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) show(timeAt(GUTTER + event.deltaX), view.span);
    else return;
    event.preventDefault();
  }, { passive: false });
  overview.onpointerdown = overview.onpointermove = (event) => {
    if (!event.buttons) return;
    const time = WINDOW_START + (event.offsetX / overview.clientWidth) * WINDOW_NS;
    const distance = ({ start, end }) => Math.max(start - time, time - end, 0);
    const nearest = excerpts.reduce((best, each) => (distance(each) < distance(best) ? each : best));
    const span = nearest === view.excerpt ? view.span : nearest.end - nearest.start;
    show(time - span / 2, span, nearest);
  };

  // The keyboard moves from event to event, along a row or to the nearest one in another.
  function step(along, across) {
    const rows = view.excerpt.rows.filter((row) => row.blocks.length), now = view.pointed;
    const row = rows[clamp(now ? rows.indexOf(now.row) + across : 0, 0, rows.length - 1)];
    if (!row) return;
    const time = Math.max(now?.start ?? 0, view.from);
    const nearest = row.blocks.find((block) => block.end > time) ?? row.blocks.at(-1);
    const block = row === now?.row ? row.blocks[row.blocks.indexOf(now) + along] ?? now : nearest;
    if (block.end < view.from || block.start > view.from + view.span) show(block.start - view.span / 2, view.span);
    const { left, top } = canvas.getBoundingClientRect();
    point(block, { clientX: left + Math.max(x(block.start), GUTTER), clientY: top + row.y + row.size - 12 });
  }

  const KEYS = {
    "+": () => zoom(0.5),
    "=": () => zoom(0.5),
    "-": () => zoom(2),
    ArrowLeft: () => show(view.from - view.span / 5, view.span),
    ArrowRight: () => show(view.from + view.span / 5, view.span),
    ArrowUp: () => step(0, -1),
    ArrowDown: () => step(0, 1),
    p: () => step(-1, 0),
    n: () => step(1, 0),
  };
  canvas.onkeydown = (event) => {
    if (!KEYS[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    KEYS[event.key]();
  };
  canvas.onblur = () => point();

  function mark(stretch, caption) {
    view.marked = stretch;
    Object.assign(byId("caption"), { hidden: !stretch, textContent: `In the frame: ${caption}` });
  }

  // A gap or a finding has a button whose data-show is [start, duration, the view's start, the view's end].
  for (const button of document.querySelectorAll("[data-show]")) {
    const [start, ns, from, to] = JSON.parse(button.dataset.show);
    button.onclick = () => {
      mark({ start, end: start + ns }, button.dataset.caption);
      show(from, to - from, excerpts.find((each) => each.start <= from && to <= each.end));
      goTo(byId("as-recorded"));
      canvas.focus({ preventScroll: true });
    };
  }

  function showInMain(from, span) {
    mark();
    show(from, span, main);
  }

  const showMain = () => showInMain(main.start, main.end - main.start);
  const showStep = () => (DATA.typical ? showInMain(...DATA.typical) : showMain());
  byId("zoom-in").onclick = () => zoom(0.5);
  byId("zoom-out").onclick = () => zoom(2);
  byId("zoom-all").onclick = showMain;
  byId("zoom-step")?.addEventListener("click", showStep);
  addEventListener("resize", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  showStep();
})();
