// The page's state is in the URL fragment, so that links and the back button work.
//
//   series, group                     the open cell, or the open group's total
//   list, search                      the tab, and the text searched for
//   incident, within, regime, shard   the list is narrowed to an incident, a group or a regime

export const getRoute = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** Navigate to the `requested` route. With `replace`, replace the current history entry. */
export function navigateTo(requested, { replace = false } = {}) {
  const entries = Object.entries(requested).filter(([, value]) => value != null && value !== "");
  const hash = `#${new URLSearchParams(entries)}`;
  if (hash !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", hash);
}
