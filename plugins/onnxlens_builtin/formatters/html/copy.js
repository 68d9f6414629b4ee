"use strict";

// The clipboard is closed to a sandboxed frame, as in a notebook. There the text is selected, and copied the old way.
document.addEventListener("click", async ({ target }) => {
  if (!target.matches("button.copy")) return;
  const commands = target.parentElement.querySelector("pre");
  try {
    await navigator.clipboard.writeText(commands.textContent);
    target.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(commands);
    target.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
});
