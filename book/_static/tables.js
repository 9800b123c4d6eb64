/* A table that is wider than its page scrolls under its caption and its row names, and says so. */
document.addEventListener("DOMContentLoaded", () => {
  const make = (tag, className, ...children) => {
    const element = Object.assign(document.createElement(tag), { className });
    element.append(...children);
    return element;
  };

  const scrollerOf = (table) => {
    if (!table.parentElement.matches(".hnn-scroll, .pst-scrollable-table-container")) {
      const wrapper = make("div", "hnn-scroll");
      table.replaceWith(wrapper);
      wrapper.append(table);
    }
    return table.parentElement;
  };

  for (const table of document.querySelectorAll("article table")) {
    const scroller = scrollerOf(table);
    const sign = make("p", "more-columns");
    const frame = make("div", "table-frame");
    scroller.replaceWith(sign, frame);
    frame.append(scroller);
    if (table.caption) {
      table.ariaLabel = table.caption.textContent;
      sign.before(make("p", "table-caption", ...table.caption.childNodes));
      table.deleteCaption();
    }

    const update = () => {
      const hidden = scroller.scrollWidth - scroller.clientWidth;
      const [left, right] = [scroller.scrollLeft > 1, hidden - scroller.scrollLeft > 1];
      sign.hidden = !(left || right);
      sign.textContent = sign.hidden ? "" : `${left ? "← " : ""}Scroll for more columns${right ? " →" : ""}`;
      frame.classList.toggle("scrolls", left || right);
      frame.classList.toggle("more-right", right);
      scroller.tabIndex = sign.hidden ? -1 : 0;
    };
    scroller.addEventListener("scroll", update, { passive: true });
    const sizes = new ResizeObserver(() => requestAnimationFrame(update));
    sizes.observe(scroller);
    sizes.observe(table);
    sign.hidden = true;
  }
});
