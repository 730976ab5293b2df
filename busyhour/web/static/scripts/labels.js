// Short labels for long ids, such as distinguished names, that keep what tells them apart.

const MAX_LENGTH = 40;
const CONTEXT_LENGTH = 10;
const SUFFIX_LENGTH = 16;

/**
 * Return `name` with ellipses in place of all but its suffix, and the text around its first
 * difference from each other long id in `names`. So distinct ids get distinct labels.
 */
export function abbreviateName(name, names) {
  const characters = [...name];
  if (characters.length <= MAX_LENGTH) return name;
  const differences = names
    .map((other) => [...other])
    .filter((other) => other.length > MAX_LENGTH && other.join("") !== name)
    .map((other) => characters.findIndex((character, index) => character !== other[index]))
    .map((index) => (index < 0 ? characters.length : index));
  const isShown = (index) =>
    index >= characters.length - SUFFIX_LENGTH ||
    (differences.length ? differences : [CONTEXT_LENGTH]).some(
      (difference) => Math.abs(index - difference) <= CONTEXT_LENGTH,
    );
  return characters
    .map((character, index) => (isShown(index) ? character : !index || isShown(index - 1) ? "…" : ""))
    .join("");
}
