// Filters the report's listed completions. It only reads text and hides elements, so no text can become markup.
/* global document */
"use strict";

const GROUPS_AT_ONCE = 20;
const form = document.getElementById("search");
const more = document.getElementById("more");
const fields = form.elements;
let mostGroups = GROUPS_AT_ONCE;

function plain(text) {
  return text.toLowerCase().replace(/\s+/g, " ");
}

function textOf(parent, selector) {
  return Array.from(parent.querySelectorAll(selector), (part) => plain(part.textContent)).join("\n");
}

const groups = Array.from(document.querySelectorAll(".listed"), (section) => {
  const task = { title: textOf(section, "h3"), prompt: textOf(section, ".prompt .text") };
  task.columns = textOf(section, ".columns > div");
  const cards = Array.from(section.querySelectorAll("[data-marks]"), (element) => ({
    element,
    marks: element.dataset.marks.split(" "),
    reward: Number(element.dataset.reward),
    texts: { ...task, completion: textOf(element, ".body .text"), scores: textOf(element, "footer > div") },
  }));
  return { section, cards, step: Number(section.dataset.step), phase: section.dataset.phase };
});

// An empty field sets no bound. A missing reward is NaN, and so is within none.
function isWithin(value, least, most) {
  return (least.value === "" || value >= least.valueAsNumber) && (most.value === "" || value <= most.valueAsNumber);
}

function matches(card, wanted) {
  const texts = fields.scope.value === "all" ? Object.values(card.texts) : [card.texts[fields.scope.value]];
  return (
    (fields.mark.value === "" || card.marks.includes(fields.mark.value)) &&
    isWithin(card.reward, fields.leastReward, fields.mostReward) &&
    texts.some((text) => text.includes(wanted))
  );
}

function filter() {
  const wanted = plain(fields.text.value.trim());
  let foundGroups = 0;
  let foundCards = 0;
  for (const { section, cards, step, phase } of groups) {
    const isWanted = ["", phase].includes(fields.phase.value) && isWithin(step, fields.firstStep, fields.lastStep);
    const found = new Set(isWanted ? cards.filter((card) => matches(card, wanted)) : []);
    for (const card of cards) card.element.hidden = !found.has(card);
    foundCards += found.size;
    foundGroups += Math.sign(found.size);
    section.hidden = found.size === 0 || foundGroups > mostGroups;
  }
  fields.count.value = `${foundCards} found, in ${foundGroups} ${foundGroups === 1 ? "group" : "groups"}`;
  more.hidden = foundGroups <= mostGroups;
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", () => {
  mostGroups = GROUPS_AT_ONCE;
  filter();
});
more.addEventListener("click", () => {
  mostGroups += GROUPS_AT_ONCE;
  filter();
});
form.hidden = false;
filter();
