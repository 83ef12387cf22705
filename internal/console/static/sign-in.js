// Spends the code of a sign-in link, which is in the address's fragment.

import "./console.js";

const code = location.hash.slice(1);
if (code) {
  history.replaceState(null, "", location.pathname);
  const form = document.getElementById("by-link");
  form.elements.code.value = code;
  if ("direct" in form.dataset) {
    form.requestSubmit();
  } else {
    form.hidden = false;
    document.getElementById("by-key").hidden = true;
  }
}

// A link that is pasted over this page does not load it again.
addEventListener("hashchange", () => location.reload());
