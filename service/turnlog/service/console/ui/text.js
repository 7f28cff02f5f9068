// Numbers, times and people's words, as they are shown.

import { h } from "./dom.js";

const RIGHT_TO_LEFT = /[\p{sc=Hebrew}\p{sc=Arabic}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/u;
const WORDS_LOOKED_AT = 200;

// By a count of its words. The browser's dir="auto" goes by the first letter, which may be a Latin product name.
// Latin words are common in Hebrew or Arabic and the reverse is rare, so a third is enough.
export function directionOf(text) {
  const words = text.split(/\s+/, WORDS_LOOKED_AT).filter((word) => /\p{L}/u.test(word) && !word.includes("://"));
  if (!words.length) return null;
  return words.filter((word) => RIGHT_TO_LEFT.test(word)).length * 3 >= words.length ? "rtl" : "ltr";
}

// An element for words that someone wrote, in their own direction.
export function words(tag, properties, ...children) {
  const element = h(tag, properties, children);
  element.dir = directionOf(element.textContent) ?? "auto";
  return element;
}

export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
export const joined = (...parts) => parts.filter(Boolean).join(" · ");
export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

export function clipped(text, length) {
  const characters = [...text.slice(0, 2 * length + 2)];
  return characters.length > length ? `${characters.slice(0, length - 1).join("")}…` : text;
}

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

export function fileSize(bytes) {
  if (bytes < 1000) return counted(bytes, "byte");
  return bytes < 1e6 ? `${Math.round(bytes / 1000)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

export function ago(time) {
  const seconds = (Date.now() - new Date(time)) / 1000;
  if (seconds < 60) return "just now";
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ago`;
  return seconds < 86400 ? `${Math.floor(seconds / 3600)} h ago` : new Date(time).toLocaleDateString();
}
