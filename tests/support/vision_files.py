"""Small copies of the files that torchvision downloads, packed as their sites serve them."""

import bz2
import gzip
import io
import json
import struct
import tarfile
import zipfile

import numpy as np
from PIL import Image
from scipy.io import savemat
from support.small_runs import pictures

#: Of every split. Labels run 0, 1, 2, 0, ..., and the training split has twice as many.
COUNT = 9


def splits(shape, names=("train", "test"), count=COUNT):
    x, y = pictures(count * (len(names) + 1), shape=shape)
    cuts = [count * n for n in range(2, len(names) + 1)]
    return dict(zip(names, zip(np.split(x, cuts), np.split(y, cuts), strict=True), strict=True))


def idx(array):
    kind = 8 if array.dtype == np.uint8 else 12
    header = struct.pack(f">HBB{array.ndim}I", 0, kind, array.ndim, *array.shape)
    return gzip.compress(header + array.tobytes(), 1)


def mat(**arrays):
    savemat(buffer := io.BytesIO(), arrays)
    return buffer.getvalue()


def encoded(pixels, kind="JPEG"):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def tar(members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def lines(rows):
    return "".join(f"{row}\n" for row in rows).encode()


def photos(*names, kind="JPEG"):
    """(split, a number from 1, label, content) for each photo."""
    parts = splits((20, 24, 3), names).items()
    rows = [(name, *pair) for name, part in parts for pair in zip(*part, strict=True)]
    return [(name, n, int(y), encoded(x, kind)) for n, (name, x, y) in enumerate(rows, 1)]


def mnist(count=COUNT):
    files = {}
    for name, (x, y) in splits((28, 28), ("train", "t10k"), count).items():
        files[f"{name}-images-idx3-ubyte.gz"] = idx(x)
        files[f"{name}-labels-idx1-ubyte.gz"] = idx(y.astype(np.uint8))
    return files


def emnist_letters():
    files = {}
    for name, (x, y) in splits((28, 28)).items():
        files[f"gzip/emnist-letters-{name}-images-idx3-ubyte.gz"] = idx(x.swapaxes(1, 2))
        files[f"gzip/emnist-letters-{name}-labels-idx1-ubyte.gz"] = idx(y.astype(np.uint8) + 1)
    return {"gzip.zip": zipped(files)}


def qmnist():
    files = {}
    for name, (x, y) in splits((28, 28)).items():
        files[f"qmnist-{name}-images-idx3-ubyte.gz"] = idx(x)
        files[f"qmnist-{name}-labels-idx2-int.gz"] = idx((y[:, None] + range(8)).astype(">i4"))
    return files


def usps():
    def row(x, y):
        return " ".join([str(y + 1), *(f"{n}:{v / 127.5 - 1}" for n, v in enumerate(x.flat, 1))])

    parts = splits((16, 16), ("usps.bz2", "usps.t.bz2"))
    return {name: bz2.compress(lines(map(row, *part))) for name, part in parts.items()}


def svhn():
    return {
        f"{name}_32x32.mat": mat(X=np.moveaxis(x, 0, -1), y=np.where(y, y, 10)[:, None])
        for name, (x, y) in splits((32, 32, 3)).items()
    }


def stl10():
    files = {"unlabeled_X.bin": b"", "class_names.txt": lines(["airplane", "bird", "car"])}
    for name, (x, y) in splits((96, 96, 3)).items():
        files[f"{name}_X.bin"] = x.transpose(0, 3, 2, 1).tobytes()
        files[f"{name}_y.bin"] = (y + 1).astype(np.uint8).tobytes()
    return {"stl10_binary.tar.gz": tar({f"stl10_binary/{n}": c for n, c in files.items()})}


def fer2013():
    parts = splits((48, 48), ("Training", "PublicTest")).items()
    rows = (
        f"{y},{' '.join(map(str, x.flat))},{name}"
        for name, part in parts
        for x, y in zip(*part, strict=True)
    )
    return {"fer2013.csv": lines(["emotion,pixels,Usage", *rows])}


def flowers102():
    rows = photos("trnid", "valid", "tstid")
    ids = {name: [n for split, n, *_ in rows if split == name] for name, *_ in rows}
    return {
        "102flowers.tgz": tar({f"jpg/image_{n:05}.jpg": image for _, n, _, image in rows}),
        "imagelabels.mat": mat(labels=[y + 1 for _, _, y, _ in rows]),
        "setid.mat": mat(**ids),
    }


def food101():
    rows, dishes = photos("train", "test"), ["baklava", "pho", "sushi"]
    files = {f"food-101/images/{dishes[y]}/{n}.jpg": image for _, n, y, image in rows}
    for name in ("train", "test"):
        listed = {
            dish: [f"{dish}/{n}" for split, n, y, _ in rows if (split, dishes[y]) == (name, dish)]
            for dish in dishes
        }
        files[f"food-101/meta/{name}.json"] = json.dumps(listed).encode()
    return {"food-101.tar.gz": tar(files)}


def oxford_iiit_pet():
    rows, breeds = photos("trainval", "test"), ["Abyssinian", "american_bulldog", "beagle"]
    lists = {
        f"annotations/{name}.txt": lines(
            f"{breeds[y]}_{n} {y + 1} 1 1" for split, n, y, _ in rows if split == name
        )
        for name in ("trainval", "test")
    }
    images = {f"images/{breeds[y]}_{n}.jpg": image for _, n, y, image in rows}
    return {"images.tar.gz": tar(images), "annotations.tar.gz": tar(lists)}


def gtsrb():
    rows = photos("train", "test", kind="PPM")
    train = {f"GTSRB/Training/{y:05}/{n}.ppm": ppm for s, n, y, ppm in rows if s == "train"}
    test = {f"GTSRB/Final_Test/Images/{n}.ppm": ppm for s, n, _, ppm in rows if s == "test"}
    truth = ["Filename;ClassId", *(f"{n}.ppm;{y}" for s, n, y, _ in rows if s == "test")]
    return {
        "GTSRB-Training_fixed.zip": zipped(train),
        "GTSRB_Final_Test_Images.zip": zipped(test),
        "GTSRB_Final_Test_GT.zip": zipped({"GT-final_test.csv": lines(truth)}),
    }


def imagenette():
    wnids, rows = ["n01440764", "n02102040", "n02979186"], photos("train", "val")
    files = {f"imagenette2/{split}/{wnids[y]}/{n}.JPEG": image for split, n, y, image in rows}
    return {"imagenette2.tgz": tar(files)}


def write(files, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
