// Light or dark: the system's, until the user chooses.

const root = document.documentElement;

export function applyTheme() {
  const chosen = localStorage.getItem("turnlog-theme");
  if (chosen) root.dataset.theme = chosen;
}

export function switchTheme() {
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("turnlog-theme", isDark ? "light" : "dark");
  applyTheme();
}
