// It runs before anything is painted, so that the other theme never flashes.
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
