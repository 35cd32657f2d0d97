for (const book of document.querySelectorAll(".flipbook")) {
  const slider = book.querySelector("input");
  const button = book.querySelector("button");
  const pages = [...book.querySelectorAll("figure")];
  let timer = null;

  const show = (number) => {
    slider.value = number;
    pages.forEach((page, place) => (page.hidden = place + 1 !== number));
  };
  const pause = () => {
    clearInterval(timer);
    timer = null;
    button.textContent = "Play";
  };
  const advance = () => {
    show((slider.valueAsNumber % pages.length) + 1);
    if (slider.valueAsNumber === pages.length) pause();
  };
  const play = () => {
    timer = setInterval(advance, 600);
    button.textContent = "Pause";
    advance();
  };

  button.addEventListener("click", () => (timer === null ? play() : pause()));
  slider.addEventListener("input", () => {
    pause();
    show(slider.valueAsNumber);
  });
  show(slider.valueAsNumber); // a reload may have kept the slider's place
}
