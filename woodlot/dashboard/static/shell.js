// Loads the content of this address from the API, which requires the Prefect UI's password.
const main = document.querySelector("main");
const login = document.querySelector("#login");
const passwordKey = login.dataset.passwordKey;

async function sendRequest(address, options = {}) {
  const headers = {
    Authorization: `Basic ${localStorage.getItem(passwordKey)}`,
    "Content-Type": "application/json",
  };
  try {
    return await fetch(`/api${address}`, { ...options, headers });
  } catch {
    main.textContent = "The server does not respond. Start woodlot ui, then reload this page.";
    return null;
  }
}

async function showResponse(response) {
  if (!response) return;
  login.hidden = response.status !== 401;
  main.innerHTML = login.hidden ? await response.text() : "";
  if (!login.hidden) login.elements.password.focus();
  const report = main.querySelector("iframe");
  const source = report ? new DOMParser().parseFromString(report.srcdoc, "text/html") : null;
  const heading = main.querySelector("h1")?.textContent ?? "Log in";
  document.title = source ? source.title : `${heading} · woodlot`;
  updateCompareButton();
}

async function loadContent() {
  await showResponse(await sendRequest(location.pathname + location.search));
}

function updateCompareButton() {
  const button = main.querySelector("button.compare");
  if (button) button.disabled = main.querySelectorAll("[name=item]:checked").length !== 2;
}

login.addEventListener("submit", async (event) => {
  event.preventDefault();
  const bytes = new TextEncoder().encode(login.elements.password.value.trim());
  localStorage.setItem(passwordKey, btoa(String.fromCharCode(...bytes)));
  await loadContent();
  login.querySelector(".error").hidden = login.hidden;
});

main.addEventListener("change", updateCompareButton);

main.addEventListener("click", async ({ target }) => {
  if (!target.dataset.body) return;
  target.disabled = true;
  const options = { method: "POST", body: target.dataset.body };
  const response = await sendRequest(location.pathname, options);
  if (response?.ok) location.replace((await response.json()).location);
  else await showResponse(response);
});

for (const link of document.querySelectorAll("nav a")) {
  if (location.pathname.startsWith(link.pathname)) link.setAttribute("aria-current", "page");
}
// Also after the Back button, which would otherwise restore a page with outdated aliases.
addEventListener("pageshow", loadContent);
