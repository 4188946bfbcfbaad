// The user's text for the codes that the server and the browser report.

export const MESSAGES = {
  offline: "The Lipreading program is not answering. Start it again on this computer, then try once more.",
  unexpected: "Something went wrong, and nothing was changed. Please try again.",
  expiredRecording: "That recording is no longer available. Please mouth the phrase again.",
};

export const FACE_PROBLEMS = {
  no_face: "Your face is not in view. Look at the camera.",
  mouth_hidden: "Your mouth is hidden. Keep it uncovered and in view.",
  too_small: "Your face is too small. Move closer to the camera.",
  too_dark: "It is too dark. Turn on a light in front of you.",
};

export const DOUBTS = {
  still_lips: "The lips hardly move.",
  unfamiliar: "This model was trained on other people’s faces.",
  other_speech: "This may be a word that the model does not know.",
  low_probability: "No answer stands out.",
};

// Each has a title, an explanation, and the label of its button, if it has one.
export const CAMERA_NOTICES = {
  requesting: ["Starting the camera", "If the browser asks to use the camera, choose Allow."],
  paused: ["The camera is off", "Nothing is being read.", "Turn the camera on"],
  denied: [
    "The camera is blocked",
    "Select the icon beside the address at the top of the browser, and allow the camera. If it is allowed there, " +
      "allow the browser in your computer’s privacy settings.",
    "Try again",
  ],
  absent: ["No camera was found", "Plug in a webcam, or check that the built-in one is switched on.", "Try again"],
  busy: ["The camera did not start", "Another program, such as a video call, may be using it. Close it first.", "Try again"],
  unplugged: ["The camera has stopped", "Check that it is plugged in and still allowed.", "Try again"],
  insecure: [
    "The camera is not available at this address",
    "Browsers allow it only on the computer that runs this app, or at an address that starts with https.",
  ],
  connecting: ["Getting ready", "The first start downloads a face finder of 36 MB, which can take a minute."],
  disconnected: ["The Lipreading program has stopped", "Your phrases are safe. Start it again, and this page will carry on."],
  missing_dependency: [
    "The face finder could not be downloaded",
    "The app needs the internet once, to fetch it. Connect this computer, then try again.",
    "Try again",
  ],
  incompatible: ["This model cannot read a live camera", "It can still read a video file."],
  unavailable: ["The app is busy", "Close it in other tabs or windows, then try again.", "Try again"],
  invalid: ["Reading has stopped", "Something went wrong.", "Try again"],
};

const REJECTIONS = {
  no_face: "The face was not in view the whole time. Keep facing the camera.",
  several_faces: "More than one person was speaking. Only one face should be in view.",
  no_speech: "No lip movement was seen. Mouth the words clearly.",
  out_of_range: "That was too long. A phrase can last up to 10 seconds.",
};

/** Returns the explanation of the server's `error`, which has the form "reason: detail". */
export function explainRejection(error, overrides = {}) {
  return { ...REJECTIONS, ...overrides }[error.split(":")[0]] ?? error;
}
