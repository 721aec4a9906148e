async function refresh() {
  if (!document.hidden) {
    try {
      const reply = await fetch(location.origin + location.pathname, { signal: AbortSignal.timeout(10000) });
      if (!reply.ok) throw new Error(reply.statusText);
      const page = new DOMParser().parseFromString(await reply.text(), "text/html");
      document.querySelector("main").replaceWith(page.querySelector("main"));
      document.title = page.title;
    } catch {
      document.querySelector("main").className = "stale";
      document.title = "No answer · tightrope";
    }
  }
  setTimeout(refresh, 5000);
}
setTimeout(refresh, 5000);
