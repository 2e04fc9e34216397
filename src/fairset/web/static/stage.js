// Shows a part of an image, with boxes on it. Boxes and regions are [x1, y1, x2, y2] in the image's pixels.

import { h } from "./dom.js";

export class Stage {
  constructor(label) {
    this.canvas = h("canvas", { role: "img", "aria-label": label });
    this.overlay = h("div.overlay");
    this.problem = h("p.problem");
    this.element = h("div.stage", {}, this.canvas, this.overlay, this.problem);
  }

  // `layers` are pairs of a picture and the region that it covers. All of `view` is shown, within `bounds` if it fits.
  paint(layers, view, bounds = view) {
    const { clientWidth: width, clientHeight: height } = this.element;
    this.scale = Math.min(width / (view[2] - view[0]), height / (view[3] - view[1]));
    this.origin = [width, height].map((side, axis) => {
      const shown = side / this.scale;
      const [low, high] = [bounds[axis], bounds[axis + 2]];
      if (shown >= high - low) return (low + high - shown) / 2;
      const margin = 36 / this.scale; // Room for a caption at the image's edge.
      return Math.max(low - margin, Math.min((view[axis] + view[axis + 2] - shown) / 2, high - shown + margin));
    });
    this.shown = [...this.origin, this.origin[0] + width / this.scale, this.origin[1] + height / this.scale];
    Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const context = this.canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.imageSmoothingQuality = this.scale < 1 ? "medium" : "low";
    for (const [picture, region] of layers) {
      if (picture instanceof Error) this.problem.textContent = picture.message;
      else context.drawImage(picture, ...this.onScreen(region));
    }
  }

  paintWhole(picture) {
    const whole = [0, 0, picture.width ?? 1, picture.height ?? 1];
    this.paint([[picture, whole]], whole);
  }

  onScreen([x1, y1, x2, y2]) {
    return [x1 - this.origin[0], y1 - this.origin[1], x2 - x1, y2 - y1].map((value) => value * this.scale);
  }

  inImage(event) {
    const { left, top } = this.element.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top].map((value, axis) => this.origin[axis] + value / this.scale);
  }

  // Each mark has a `box`, a `style`, and perhaps a `caption` and more `children`.
  mark(marks) {
    const elements = marks.filter(Boolean).map(({ box, style, caption, children }) => {
      const element = h(`div.box.${style}`, {}, caption && h("span.caption", {}, caption), children);
      const [left, top, width, height] = this.onScreen(box);
      Object.assign(element.style, { left: `${left}px`, top: `${top}px`, width: `${width}px`, height: `${height}px` });
      element.classList.toggle("at-top", top < 24);
      element.classList.toggle("at-bottom", top + height > this.element.clientHeight - 26);
      return element;
    });
    this.overlay.replaceChildren(...elements);
  }
}

export function scaled([x1, y1, x2, y2], factor, least = 0) {
  const [x, y] = [x2 - x1, y2 - y1].map((side) => Math.max(side * factor, least) / 2);
  return [(x1 + x2) / 2 - x, (y1 + y2) / 2 - y, (x1 + x2) / 2 + x, (y1 + y2) / 2 + y];
}
