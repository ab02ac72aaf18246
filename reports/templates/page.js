// What every page does: copying code, opening a closed section that a link leads to, and printing.
for (const code of document.querySelectorAll("code.paste")) {
  const button = Object.assign(document.createElement("button"), { className: "copy", ariaLabel: "Copy this code" });
  button.onclick = () => {
    // Unlike navigator.clipboard, this also works on a plain http server and in a notebook's frame.
    getSelection().selectAllChildren(code);
    button.classList.toggle("copied", document.execCommand("copy"));
  };
  button.onblur = () => button.classList.remove("copied");
  code.after(button);
}

const openSectionOf = (hash) => byId(hash.slice(1))?.closest("details")?.setAttribute("open", "");
for (const link of document.querySelectorAll("a[href^='#']")) link.addEventListener("click", () => openSectionOf(link.hash));
addEventListener("hashchange", () => openSectionOf(location.hash));
openSectionOf(location.hash);

// Takes the reader to an element in such a way that the browser's Back returns to where they were, with the focus.
function goTo(element) {
  const from = document.activeElement;
  history.pushState(null, "");
  element.scrollIntoView();
  addEventListener("popstate", () => {
    document.activeElement.blur();
    from.focus({ preventScroll: true });
  }, { once: true });
}

addEventListener("beforeprint", () => {
  const closed = document.querySelectorAll("details:not([open], .more)");
  for (const each of closed) each.open = true;
  addEventListener("afterprint", () => closed.forEach((each) => (each.open = false)), { once: true });
});
