
// A table that is wider than its card shows each row as a block of labelled cells, so that no column is out of sight.
function fitTable(frame) {
  frame.classList.remove("stacked");
  frame.classList.toggle("stacked", frame.scrollWidth > frame.clientWidth);
}

{
  const frames = [...document.querySelectorAll(".scroll")];
  const fitAll = () => frames.forEach(fitTable);
  addEventListener("resize", fitAll);
  document.addEventListener("toggle", fitAll, true);
  document.getElementById("exact").addEventListener("change", fitAll);
  fitAll();
}
