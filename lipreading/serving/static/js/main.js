// Starts the app: it creates the views that suit the server's model, and shows the one that the URL names.

import { sendRequest } from "./api.js";
import { CameraPanel } from "./camera-panel.js";
import { focusHeading, getElement, showText } from "./dom.js";
import { Profile } from "./profile.js";
import { closeToast, initializeToast, reportErrors } from "./toast.js";
import { CaptionsView } from "./views/captions.js";
import { PhrasesView } from "./views/phrases.js";
import { SettingsView } from "./views/settings.js";
import { SpeakView } from "./views/speak.js";
import { TeachView } from "./views/teach.js";
import { UploadView } from "./views/upload.js";

const CAMERA_VIEWS = ["speak", "teach", "captions"];

/** Returns the views by name. The first is the default. A view may have the methods `enter` and `leave`. */
async function createViews(health, panel) {
  if (health.kind !== "profile") {
    return { captions: new CaptionsView(health, panel), upload: new UploadView(health), settings: new SettingsView(health) };
  }
  const profile = new Profile();
  await profile.reload();
  // Another tab or `lipreading enroll` may have changed the profile.
  addEventListener("hashchange", () => reportErrors(() => profile.reload()));
  panel.addEventListener("change", () => panel.isReady && reportErrors(() => profile.reload()));
  const teach = new TeachView(profile, panel);
  return {
    speak: new SpeakView(profile, panel),
    teach,
    phrases: new PhrasesView(profile, (text) => teach.open(text)),
    settings: new SettingsView(health),
  };
}

function startRouter(views, panel) {
  let currentName = null;

  function showRequestedView() {
    const requestedName = location.hash.slice(1);
    const name = Object.hasOwn(views, requestedName) ? requestedName : Object.keys(views)[0];
    const isFirstView = currentName === null;
    views[currentName]?.leave?.();
    currentName = name;
    for (const viewName of Object.keys(views)) {
      const link = document.querySelector(`nav a[href="#${viewName}"]`);
      link.hidden = false;
      link.ariaCurrent = viewName === name ? "page" : null;
      getElement(`view-${viewName}`).hidden = viewName !== name;
      if (viewName === name) document.title = `${link.textContent} · Lipreading`;
    }
    closeToast();
    panel.setVisible(CAMERA_VIEWS.includes(name));
    if (!isFirstView) focusHeading();
    views[name].enter?.();
  }

  addEventListener("hashchange", showRequestedView);
  showRequestedView();
}

try {
  const health = await sendRequest("GET", "/health");
  const panel = new CameraPanel(health.cube.crop === "none");
  initializeToast();
  startRouter(await createViews(health, panel), panel);
} catch (error) {
  showText(getElement("startup-error"), `The app could not start. ${error.message}`);
}
