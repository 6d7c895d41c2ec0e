// Times, in the reader's own zone and language.

const format = (options) => new Intl.DateTimeFormat(undefined, options).format;
const clock = format({ timeStyle: "short" });
const short = format({ dateStyle: "medium", timeStyle: "short" });
const full = format({ dateStyle: "medium", timeStyle: "long" });

document.addEventListener("content", () => {
  const today = new Date().toDateString();
  for (const element of document.querySelectorAll("time")) {
    const moment = new Date(element.dateTime);
    const { form } = element.dataset;
    const isToday = moment.toDateString() === today;
    element.title = full(moment);
    element.textContent = (form === "full" ? full : form === "clock" && isToday ? clock : short)(moment);
  }
});
