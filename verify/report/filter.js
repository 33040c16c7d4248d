"use strict";
// Laying out a card costs far more than matching it, so a search shows a page of them at a time.
const PAGE = 200;
const nav = document.querySelector("nav");
const [search, found, more] = ["search", "found", "more"].map((id) => document.getElementById(id));
const families = [...document.querySelectorAll(".family")].map((element) => ({
  element,
  wasOpen: element.open,
  cards: [...element.querySelectorAll(".gate")].map((card) => ({ element: card, text: null })),
}));
let limit = PAGE;

function matches(card, words, verdict) {
  if (verdict && card.element.dataset.verdict !== verdict) return false;
  if (words.length) card.text ??= card.element.textContent.toLowerCase();
  return words.every((word) => card.text.includes(word));
}

function setHidden(element, hidden) {
  if (element.hidden !== hidden) element.hidden = hidden;
}

function update() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const verdict = nav.querySelector(":checked").value;
  const filtering = words.length > 0 || verdict !== "";
  let count = 0;
  for (const family of families) {
    const before = count;
    for (const card of family.cards) {
      const shown = !filtering || (matches(card, words, verdict) && ++count <= limit);
      setHidden(card.element, !shown);
    }
    setHidden(family.element, filtering && (count === before || before >= limit));
    family.element.open = filtering || family.wasOpen;
  }
  document.body.classList.toggle("filtering", filtering);
  more.hidden = count <= limit;
  const first = count > limit ? `; the first ${limit} are shown` : "";
  found.textContent = filtering ? `${count} found${first}` : "";
}

nav.addEventListener("input", () => {
  limit = PAGE;
  update();
});
more.addEventListener("click", () => {
  limit *= 3;
  update();
});
nav.hidden = false;
update();
