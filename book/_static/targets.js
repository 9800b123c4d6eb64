/* Search summaries are fetched, which a browser forbids between files on disk. */
if (location.protocol === "file:") DOCUMENTATION_OPTIONS.SHOW_SEARCH_SUMMARY = false;

/* A link or a search hit opens at its item, even inside a fold, and the words are highlighted. */
addEventListener("DOMContentLoaded", () => {
  const parameters = new URLSearchParams(location.search);
  const article = document.querySelector("article.bd-article");

  const reveal = (element, block) => {
    for (let node = element; node; node = node.parentElement) {
      if (node.matches("details")) node.open = true;
      if (node.matches(".toggle-hidden")) node.querySelector(".toggle-button")?.click();
    }
    element?.scrollIntoView({ block, behavior: "instant" });
  };
  const linkTarget = () => document.querySelector(":target");

  /* The index holds stems, so a page may have another form of the word that was typed. */
  const asOnPage = (word) =>
    article.textContent.toLowerCase().includes(word) ? word : new Stemmer().stemWord(word).replace(/i$/, "");

  const highlight = (words) => {
    const walker = document.createTreeWalker(article, NodeFilter.SHOW_TEXT);
    for (const word of words) {
      const texts = [];
      for (walker.currentNode = article; walker.nextNode(); ) texts.push(walker.currentNode);
      for (const text of texts) {
        if (!text.parentElement.closest("script, style, button, mjx-container")) {
          _highlightText(text, word, "highlighted");
        }
      }
    }
  };

  /* A heading or an entry with all the words, else a passage with them, else any of them. */
  const bestMatch = (words) => {
    const hasAll = (element) => words.every((word) => element.textContent.toLowerCase().includes(word));
    const kinds = ["h1, h2, h3, h4", "dt, summary, tr > :first-child", "p, li, td, figcaption, pre"];
    const candidates = kinds.flatMap((kind) => [...article.querySelectorAll(kind)]);
    return candidates.find(hasAll)?.querySelector(".highlighted") ?? article.querySelector(".highlighted");
  };

  const results = document.getElementById("search-results");
  if (results) {
    new MutationObserver(() => {
      for (const link of results.querySelectorAll("li > a")) {
        link.search = new URLSearchParams({ words: parameters.get("q") });
      }
    }).observe(results, { childList: true, subtree: true });
    return;
  }

  addEventListener("hashchange", () => reveal(linkTarget(), "start"));
  addEventListener("load", async () => {
    await window.MathJax?.startup?.promise;
    const typed = splitQuery((parameters.get("words") ?? "").toLowerCase());
    const words = typed.filter((word) => !stopwords.includes(word)).map(asOnPage);
    highlight(words);
    if (linkTarget()) reveal(linkTarget(), "start");
    else if (words.length) reveal(bestMatch(words), "center");
  });
});
