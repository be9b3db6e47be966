// A canvas on which Spark draws the splats from the view. It lasts as long as its WebGL context.

const BLUR = 0.3; // What the scene's own renderer adds to each Gaussian, in squared pixels of the photo.
const CULL_MARGIN = 1.4; // Spark leaves out Gaussians whose centres lie beyond this, in normalised device coordinates.

class Display {
  static async open(library, description, files, view, onContextLost) {
    const canvas = document.createElement("canvas");
    const renderer = new library.WebGLRenderer({ canvas, antialias: false, preserveDrawingBuffer: true });
    const layers = await Layers.open(library, description.layers, files);
    return new Display(library, renderer, layers, view, onContextLost);
  }

  constructor({ Scene, SparkRenderer }, renderer, layers, view, onContextLost) {
    Object.assign(this, { renderer, layers, view, canvas: renderer.domElement });
    this.spark = new SparkRenderer({
      renderer, autoUpdate: false, accumExtSplats: true, enableLod: false,
      sortRadial: false, blurAmount: 0, maxStdDev: 3, maxPixelRadius: 2048,
    });
    this.scene = new Scene().add(this.spark, ...layers.groups);
    this.isLost = this.isStale = this.isSorting = this.isDrawDue = false;
    this.canvas.addEventListener("webglcontextlost", () => {
      this.isLost = true;
      onContextLost();
    }, { once: true });
  }

  // While the Gaussians are being sorted for a new pose, they are drawn in their last order.
  // Time moves on only with a sort, since that is when Spark moves the actors. Else they would shake against the car.
  async update() {
    this.canvas.setAttribute("aria-busy", true);
    this.isStale = true;
    if (this.isSorting) return this.#draw();
    this.isSorting = true;
    while (this.isStale && !this.isLost) {
      this.isStale = false;
      this.view.advance();
      this.layers.follow(this.view);
      this.#followView();
      await this.spark.update({ scene: this.scene, camera: this.view.trueCamera });
      this.#draw();
    }
    this.isSorting = false;
  }

  #followView() {
    const { canvas, spark, view } = this;
    const ratio = Math.min(devicePixelRatio, 2);
    const [width, height] = [innerWidth, innerHeight].map((side) => Math.max(Math.round(ratio * side), 1));
    if (canvas.width !== width || canvas.height !== height) this.renderer.setSize(width, height, false);
    view.updateMatrices();
    spark.preBlurAmount = BLUR * Math.max((ratio * view.scale) ** 2, 1);
    spark.clipXY = CULL_MARGIN * Math.max(view.zoom, 1);
  }

  #draw() {
    if (this.isDrawDue) return;
    this.isDrawDue = true;
    requestAnimationFrame(() => {
      this.isDrawDue = false;
      if (this.isLost) return;
      this.#followView();
      this.renderer.render(this.scene, this.view.trueCamera);
      this.canvas.setAttribute("aria-busy", this.isSorting);
    });
  }
}
