// The pages work without this. It saves typing the token, and loading a page again to see progress.
"use strict";

// The server prints its token after a `#`, which a browser never sends. Storage is for this port alone.
function useToken() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given) {
    localStorage.setItem("token", given);
    history.replaceState(null, "", location.pathname + location.search);
  } else if (document.querySelector("[data-forget-token]")) {
    localStorage.removeItem("token");
  }
  const token = localStorage.getItem("token");
  for (const label of document.querySelectorAll("[data-token]")) {
    const field = label.querySelector("input");
    field.value = token ?? "";
    label.hidden = Boolean(token);
    field.form.onsubmit = () => localStorage.setItem("token", field.value);
  }
}

async function watch(card) {
  try {
    const standing = await (await fetch(card.dataset.watch)).json();
    if (standing.is_over) {
      location.reload();
      return;
    }
    card.querySelector("progress").value = standing.share;
    card.querySelector("#standing").textContent = standing.text;
    card.querySelector("#activity").textContent = standing.activity;
  } catch {
    card.querySelector("#activity").textContent = "The server does not answer.";
  }
  setTimeout(watch, 1000, card);
}

document.querySelectorAll("[data-watch]").forEach(watch);
addEventListener("hashchange", useToken);
useToken();
