"""Writes small captures of a coloured ball, from formulas that share nothing with the recipe."""

import json
import struct
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

WIDTH, HEIGHT, FOCAL = 40, 30, 45.0


def poses(count, centre=(0, 0, 0), radius=1.0):
    """Rotations from the world to OpenCV cameras, and positions, on an arc around the ball."""
    for angle in np.linspace(0, 1.2, count):
        rotation = Rotation.from_euler("yx", [angle, 0.3 * np.sin(5 * angle)]).as_matrix()
        yield rotation, np.array(centre) - 4 * radius * rotation[2]


def colour_at(points):
    """On the ball of radius 1."""
    return 0.5 + 0.4 * np.sin(3 * points)


def photograph(rotation, size=(WIDTH, HEIGHT), focal=(FOCAL, FOCAL), centre=None, k=0.0):
    """RGBA, through a lens with one radial term."""
    pixels = np.stack(np.meshgrid(np.arange(size[0]), np.arange(size[1])), -1) + 0.5
    plane = bent = (pixels - (centre or np.divide(size, 2))) / focal
    for _ in range(30):
        plane = bent / (1 + k * np.square(plane).sum(-1, keepdims=True))
    rays = np.dstack([plane, np.ones(size[::-1])]) @ rotation
    rays /= np.linalg.norm(rays, axis=2, keepdims=True)
    along = 4 * rays @ rotation[2]
    is_hit = along**2 > 15
    hits = -4 * rotation[2] + (along - np.sqrt(np.abs(along**2 - 15)))[..., None] * rays
    return Image.fromarray((255 * np.dstack([colour_at(hits) * is_hit[..., None], is_hit])).round().astype(np.uint8))


def surface(count):
    points = np.random.default_rng(0).normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def write_colmap(
    root, count=5, *, binary=False, place="sparse/0", photos="images", camera=None, centre=(0, 0, 0), radius=1, **lens
):
    """`camera` is a line of cameras.txt after its id, and `lens` says how the photos are really taken."""
    root, points = Path(root), surface(80)
    (folder := root / place).mkdir(parents=True, exist_ok=True)
    shots = []
    for number, (rotation, position) in enumerate(poses(count, centre, radius)):
        if photos:
            save(photograph(rotation, **lens).convert("RGB"), root / photos / f"photo {number}.png")
        quaternion = np.roll(Rotation.from_matrix(rotation).as_quat(), 1)
        shots.append((number + 1, *quaternion, *(-rotation @ position), 1, f"photo {number}.png"))
    colours = (255 * colour_at(points)).astype(int)
    rows = [(n + 1, *(radius * points[n] + centre), *colours[n], 0.5) for n in range(len(points))]
    if binary:
        files = {
            "cameras": [struct.pack("<IiQQ3d", 1, 0, WIDTH, HEIGHT, FOCAL, WIDTH / 2, HEIGHT / 2)],
            "images": [struct.pack("<I7dI", *shot[:9]) + shot[9].encode() + bytes(9) for shot in shots],
            "points3D": [struct.pack("<Q3d3BdQ", *row, 0) for row in rows],
        }
        for name, records in files.items():
            (folder / f"{name}.bin").write_bytes(struct.pack("<Q", len(records)) + b"".join(records))
    else:
        camera = camera or f"SIMPLE_PINHOLE {WIDTH} {HEIGHT} {FOCAL} {WIDTH / 2} {HEIGHT / 2}"
        (folder / "cameras.txt").write_text(f"# Camera list\n1 {camera}\n")
        lines = [" ".join(map(str, shot)) + ("\n1.5 2.5 -1\n" if shot[0] % 2 else "\n\n") for shot in shots]
        (folder / "images.txt").write_text("".join(lines))
        (folder / "points3D.txt").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
    return root


def write_transforms(root, count=5, *, name="transforms.json", photos="images", suffix=".png", lens=None, **values):
    frames = []
    for number, (rotation, position) in enumerate(poses(count)):
        save(photograph(rotation, **lens or {}), Path(root, photos, f"r_{number}.png"))
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = rotation.T * (1, -1, -1), position
        frames.append({"file_path": f"./{photos}/r_{number}{suffix}", "transform_matrix": matrix.tolist()})
    values = values or {"camera_angle_x": 2 * np.arctan(WIDTH / 2 / FOCAL)}
    Path(root, name).write_text(json.dumps(values | {"frames": frames}, indent=1))
    return Path(root)


def edit_json(path, change):
    content = json.loads(Path(path).read_text())
    change(content)
    Path(path).write_text(json.dumps(content))
