// Fetches the page again and again, and says so when the gate stops answering.

const EVERY_MS = 2000;
const PATIENCE_MS = 5000;

let answered = new Date();

/** @returns {Promise<Document>} */
async function fetchPage() {
  const controller = new AbortController();
  setTimeout(() => controller.abort(), PATIENCE_MS);
  const response = await fetch(location.href, { signal: controller.signal });
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

/** @param {Document} page */
function show(page) {
  const [shown, fresh] = [document, page].map((each) => each.querySelector("main"));
  if (!shown || !fresh) {
    throw new Error("this is not the dashboard");
  }
  // Text that is being copied stays put, unless the state has changed.
  if (document.title === page.title && String(getSelection())) {
    return;
  }
  const scrolled = Array.from(shown.querySelectorAll(".table"), (table) => table.scrollLeft);
  document.title = page.title;
  shown.replaceWith(fresh);
  fresh.querySelectorAll(".table").forEach((table, index) => {
    table.scrollLeft = scrolled[index] || 0;
  });
}

/** @param {HTMLElement} notice */
async function refresh(notice) {
  try {
    show(await fetchPage());
    answered = new Date();
    notice.hidden = true;
  } catch {
    document.title = "no answer · Tidegate";
    notice.textContent = `The gate does not answer. This is how it was at ${answered.toLocaleTimeString()}.`;
    notice.hidden = false;
  }
  setTimeout(refresh, EVERY_MS, notice);
}

setTimeout(refresh, EVERY_MS, document.getElementById("lost"));
