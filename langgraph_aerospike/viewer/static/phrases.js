// Marking the phrase that was searched for, in the cards that have it.

document.addEventListener("content", () => {
  const phrase = document.querySelector("[data-phrase]")?.dataset.phrase.replace(/^["“]|["”]$/g, "");
  const ranges = [];
  for (const card of phrase ? document.querySelectorAll(".hit .body, .hits .mention") : []) {
    const texts = document.createTreeWalker(card, NodeFilter.SHOW_TEXT);
    for (let text; (text = texts.nextNode()); ) {
      const start = text.data.toLowerCase().indexOf(phrase.trim().toLowerCase());
      const end = Math.min(start + phrase.trim().length, text.length);
      if (start >= 0) ranges.push(new StaticRange({ startContainer: text, startOffset: start, endContainer: text, endOffset: end }));
    }
  }
  CSS.highlights?.set("phrase", new Highlight(...ranges));
});
