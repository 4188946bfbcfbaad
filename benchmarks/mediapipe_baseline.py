"""The baseline of MediaPipe FaceMesh tracking. It runs in a separate Python environment.

It tracks 11 frames of each LRW clip, or every frame with --whole, and prints the CPU milliseconds per clip. The model
is loaded once, and the first clip is an untimed warm-up.
"""

import sys
import time

import cv2
import mediapipe
import numpy as np


def main(clips: list[str], all_frames: bool) -> None:
    cv2.setNumThreads(1)
    # All clips share one tracker, which skips most detections. That favors the baseline.
    mesh = mediapipe.solutions.face_mesh.FaceMesh(static_image_mode=False)
    lip_indices = sorted({index for edge in mediapipe.solutions.face_mesh.FACEMESH_LIPS for index in edge})
    skipped_frame_count = 0 if all_frames else 9
    max_frame_count = sys.maxsize if all_frames else 11
    for clip_index, clip in enumerate(clips):
        if clip_index == 1:
            start_time = time.process_time()
        capture = cv2.VideoCapture(clip, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
        for _ in range(skipped_frame_count):
            capture.grab()
        for _ in range(max_frame_count):
            _, frame = capture.read()
            if frame is None:
                break
            faces = mesh.process(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)).multi_face_landmarks
            if faces:
                points = np.array([(faces[0].landmark[index].x, faces[0].landmark[index].y) for index in lip_indices])
                center = points.mean(axis=0) * frame.shape[1::-1]
                cv2.getRectSubPix(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY), (100, 60), tuple(center))
    print(1000 * (time.process_time() - start_time) / (len(clips) - 1))


if __name__ == "__main__":
    main([path for path in sys.argv[1:] if path != "--whole"], all_frames="--whole" in sys.argv)
