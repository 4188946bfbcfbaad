// A virtualized grid: only the cards near the viewport are in the DOM, so its cost does not depend on the item count.
class VirtualGrid {
  cardsByIndex = new Map();
  #viewport;
  #content;
  #itemCount = 0;
  #createCard;
  #disposeCard;

  constructor(viewport, { createCard, disposeCard, onScroll, onResize }) {
    this.#viewport = viewport;
    this.#content = viewport.firstElementChild;
    this.#createCard = createCard;
    this.#disposeCard = disposeCard;
    viewport.addEventListener("scroll", () => {
      this.#render();
      onScroll();
    });
    new ResizeObserver(() => {
      this.#render();
      onResize();
    }).observe(viewport);
  }

  get columnCount() {
    return getComputedStyle(this.#content).gridTemplateColumns.split(" ").length;
  }

  // The number of cards in the rows that fit in the viewport.
  get pageSize() {
    return this.columnCount * Math.max(Math.floor(this.#viewport.clientHeight / this.#rowStride), 1);
  }

  reset(itemCount) {
    this.#itemCount = itemCount;
    this.#mountRange(0, 0);
    this.#render();
  }

  // Scrolls the minimum distance that makes the card at `index` visible, or with `alignToTop`, makes its row the first.
  scrollToIndex(index, alignToTop) {
    const viewport = this.#viewport;
    const rowTop = Math.floor(index / this.columnCount) * this.#rowStride;
    const maxOffset = viewport.clientHeight - this.#rowStride - 2 * this.#content.offsetTop;
    viewport.scrollTop = alignToTop ? rowTop : Math.min(Math.max(viewport.scrollTop, rowTop - maxOffset), rowTop);
    this.#render();
  }

  // Returns `index` if its card is fully visible, and otherwise the index in its column of the nearest visible row.
  getNearestVisibleIndex(index) {
    const { columnCount } = this;
    const top = this.#viewport.scrollTop - this.#content.offsetTop;
    const firstRow = Math.ceil(top / this.#rowStride);
    const lastRow = Math.floor((top + this.#viewport.clientHeight) / this.#rowStride) - 1;
    // If no row fits in the viewport, the one that covers its center is the most visible.
    const centerRow = Math.floor((top + this.#viewport.clientHeight / 2) / this.#rowStride);
    const row = lastRow < firstRow ? centerRow : Math.min(Math.max(Math.floor(index / columnCount), firstRow), lastRow);
    return Math.max(Math.min(row * columnCount + (index % columnCount), this.#itemCount - 1), 0);
  }

  // The height of a row and its gap, in pixels.
  get #rowStride() {
    const { gridAutoRows, rowGap } = getComputedStyle(this.#content);
    return parseFloat(gridAutoRows) + parseFloat(rowGap);
  }

  #render() {
    const columnCount = this.columnCount;
    const rowStride = this.#rowStride;
    this.#content.style.height = `${Math.ceil(this.#itemCount / columnCount) * rowStride}px`;
    const { scrollTop, clientHeight } = this.#viewport;
    const startRow = Math.max(Math.floor(scrollTop / rowStride) - 1, 0);
    const stopRow = Math.ceil((scrollTop + clientHeight) / rowStride);
    this.#content.style.paddingTop = `${startRow * rowStride}px`;
    this.#mountRange(startRow * columnCount, Math.min(stopRow * columnCount, this.#itemCount));
  }

  // Creates the missing cards from `start` up to `stop`, and removes all others.
  #mountRange(start, stop) {
    for (const [index, card] of this.cardsByIndex) {
      if (start <= index && index < stop) continue;
      this.#disposeCard(card);
      this.cardsByIndex.delete(index);
      card.remove();
    }
    for (let index = stop - 1; index >= start; index--) {
      if (this.cardsByIndex.has(index)) continue;
      const card = this.#createCard(index);
      this.#content.insertBefore(card, this.cardsByIndex.get(index + 1) ?? null);
      this.cardsByIndex.set(index, card);
    }
  }
}
