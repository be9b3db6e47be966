// A drive's clock: the Play button and the time slider.

class Timeline {
  constructor(duration, onChange) {
    const [button, slider, clock] = ["play", "time", "clock"].map((id) => document.getElementById(id));
    Object.assign(this, { duration, onChange, button, slider, clock, isPlaying: false });
    slider.max = duration;
    slider.oninput = () => this.seek(slider.valueAsNumber);
    button.onclick = () => this.play(!this.isPlaying);
    for (const type of ["keydown", "keyup"]) addEventListener(type, (event) => this.#onKey(event));
    document.getElementById("timeline").hidden = false;
    for (const text of document.querySelectorAll("#help .drive")) text.hidden = false;
    this.seek(0);
  }

  seek(time) {
    this.time = this.slider.valueAsNumber = time;
    this.clock.textContent = `${time.toFixed(1)} / ${this.duration.toFixed(1)} s`;
    this.onChange(time);
  }

  // In real time, and round and round.
  play(isPlaying) {
    this.isPlaying = isPlaying;
    this.button.textContent = isPlaying ? "Pause" : "Play";
    cancelAnimationFrame(this.frame);
    let before = performance.now();
    const everyFrame = () => {
      const now = performance.now();
      if (now > before) this.seek((this.time + Math.min((now - before) / 1000, LONGEST_STEP)) % this.duration);
      before = now;
      this.frame = requestAnimationFrame(everyFrame);
    };
    if (isPlaying) everyFrame();
  }

  #onKey(event) {
    if (event.code !== "Space") return;
    event.preventDefault(); // It would also press the button that was last clicked.
    if (event.type === "keydown" && !event.repeat) this.play(!this.isPlaying);
  }
}
