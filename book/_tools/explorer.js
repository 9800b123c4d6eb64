// Draws the figure of hnnbook/lessons/explorer.py, and again whenever a slider moves.
(() => {
  const HALF_WIDTH = 2.6;
  const GREY = "#888888"; // reads on both themes

  const dot = (x, y) => x[0] * y[0] + x[1] * y[1];
  const scaled = (x, factor) => x.map((part) => factor * part);
  const spaced = (low, high, count) =>
    Array.from({ length: count }, (_, i) => low + ((high - low) * i) / (count - 1));
  /** f(t) / t, for an f that starts as the identity, so that c = 0 is no special case. */
  const ratio = (f, t) => (t === 0 ? 1 : f(t) / t);

  const clip = (u, r) => scaled(u, Math.min(1, r / Math.hypot(...u)));
  const expmap0 = (u, c) => scaled(u, ratio(Math.tanh, Math.sqrt(c * dot(u, u)))); // Eq. 4

  // Eq. 1
  function mobiusAdd(x, y, c) {
    const [xy, xx, yy] = [dot(x, y), dot(x, x), dot(y, y)];
    const below = 1 + 2 * c * xy + c * c * xx * yy;
    return x.map((_, i) => ((1 + 2 * c * xy + c * yy) * x[i] + (1 - c * xx) * y[i]) / below);
  }

  // Eq. 7, behind clipping and Eq. 4
  function logit(u, shift, normal, c, r) {
    const z = mobiusAdd(expmap0(scaled(shift, -1), c), expmap0(clip(u, r), c), c);
    const half = (2 * dot(z, normal)) / (1 - c * dot(z, z));
    return 2 * half * ratio(Math.asinh, half * Math.sqrt(c / dot(normal, normal)));
  }

  function layout(x, y) {
    const axis = { fixedrange: true, gridcolor: `${GREY}44`, zerolinecolor: GREY };
    return {
      margin: { l: 50, r: 10, t: 40, b: 45 },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      legend: { orientation: "h", x: 0.5, xanchor: "center", y: 1, yanchor: "bottom" },
      xaxis: { ...axis, ...x },
      yaxis: { ...axis, ...y },
    };
  }

  function regions({ shifts, normals, pale, strong }, c, r) {
    const ticks = spaced(-HALF_WIDTH, HALF_WIDTH, 160);
    const predicted = (u) => {
      const logits = shifts.map((shift, k) => logit(u, shift, normals[k], c, r));
      return logits.indexOf(Math.max(...logits));
    };
    const shading = {
      type: "heatmap",
      x: ticks,
      y: ticks,
      z: ticks.map((y) => ticks.map((x) => predicted([x, y]))),
      zmin: 0,
      zmax: pale.length - 1,
      colorscale: pale.map((colour, k) => [k / (pale.length - 1), colour]),
      showscale: false,
    };
    const key = pale.map((color, k) => ({
      name: `Class ${k + 1}`,
      x: [null],
      y: [null],
      mode: "markers",
      marker: { symbol: "square", size: 12, color, line: { color: strong[k], width: 1 } },
    }));
    const axis = { range: [-HALF_WIDTH, HALF_WIDTH], constrain: "domain", showgrid: false };
    const line = { color: "black", dash: "dash", width: 1.5 };
    return {
      data: [shading, ...key],
      layout: {
        ...layout(
          { ...axis, title: { text: "u₁" } },
          { ...axis, title: { text: "u₂" }, scaleanchor: "x" },
        ),
        shapes: [{ type: "circle", x0: -r, x1: r, y0: -r, y1: r, line }],
      },
    };
  }

  function slopes({ strong }, c, r) {
    // Cubes crowd the points about the hyperplane, where the curve is steepest.
    const x = spaced(-1, 1, 201).map((t) => r * t ** 3);
    const turning = (t) => [t, Math.sqrt(Math.max(0, r * r - t * t))];
    const curve = (name, curvature, line) => ({
      name,
      x,
      y: x.map((t) => logit(turning(t), [0, 0], [1, 0], curvature, r)),
      mode: "lines",
      line,
    });
    return {
      data: [
        curve("In the ball", c, { color: strong[1], width: 3 }),
        curve("Flat", 0, { color: GREY, dash: "dash" }),
      ],
      layout: layout(
        { title: { text: "The feature's part along the normal" }, range: [-HALF_WIDTH, HALF_WIDTH] },
        { title: { text: "Logit" }, range: [-4 * HALF_WIDTH, 4 * HALF_WIDTH] },
      ),
    };
  }

  function draw(figure) {
    const model = JSON.parse(figure.dataset.model);
    const [c, r] = [...figure.querySelectorAll("input")].map((input) => input.valueAsNumber);
    const reach = Math.sqrt(c) * r;
    const steeper = `${ratio(Math.sinh, 2 * reach).toFixed(2)} times as steep as a flat one`;
    figure.querySelector("[role=status]").textContent =
      `At c = ${c.toFixed(2)} and r = ${r.toFixed(2)}, the reach is ${reach.toFixed(2)}, ` +
      `and a logit is ${steeper}.`;
    const panels = [
      [regions, `Three class regions over the features, at c = ${c} and r = ${r}.`],
      [slopes, `A logit against the feature. At the hyperplane it is ${steeper}.`],
    ];
    figure.querySelectorAll(".hnn-plots > div").forEach((plot, index) => {
      const [panel, description] = panels[index];
      const config = { staticPlot: true, responsive: true, typesetMath: false };
      plot.setAttribute("aria-label", description);
      Plotly.react(plot, { ...panel(model, c, r), config });
    });
  }

  for (const figure of document.querySelectorAll(".hnn-explorer")) {
    figure.querySelector(".hnn-controls").hidden = false;
    figure.addEventListener("input", () => draw(figure));
    draw(figure);
  }
})();
