"""Arguments that several subcommands share."""

import argparse
import gc
import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from ..core.errors import PamlError
from ..core.example import example_photo
from ..data import BOX_FORMATS, STATED_SIZES, ReadOptions
from ..grounding import PRECISIONS
from ..processing.photo_sources import resolve
from ..segmentation import MASK_MODEL, MASK_SIZE

if TYPE_CHECKING:
    from ..core.outputs import Claim
    from ..grounding.grounder import Grounder

EXAMPLE = "example"
PHOTO_HELP = f"a photo's path, URL or base64, or '{EXAMPLE}' for a photo of an astronaut"


def add_grounder_arguments(parser: argparse.ArgumentParser, masks: str | None = None) -> None:
    """Add the flags that `load_grounder` reads. masks: the meaning of --masks, if there is one."""
    add_examples_argument(parser)
    parser.add_argument(
        "--classes",
        type=Path,
        metavar="FILE",
        help="classes with their own prompts and thresholds, as in the YAML "
        "'worker: {prompts: [a person with a hard hat], threshold: 0.4}'",
    )
    add_model_arguments(parser)
    add_size_argument(parser)
    add_tiles_argument(parser)
    add_precision_argument(parser)
    if masks:
        add_mask_arguments(parser, masks)
    else:
        parser.set_defaults(mask_model=None, mask_size=None)
    add_read_arguments(parser)


def load_grounder(
    args: argparse.Namespace, claimed: "Claim", device: str | None = None
) -> "Grounder":
    """claimed: the command's outputs, which may replace nothing that the grounder is made from.
    device: of this process, where there are several.
    """
    from ..core.downloads import on_disk
    from ..grounding.grounder import Grounder

    check_read_arguments(args)
    options, examples = read_options(args), None
    if args.examples is not None:
        from ..grounding.examples import read_examples

        examples = read_examples(args.examples, options, shares_images="data" in args)
        claimed.protect_inputs([args.examples, args.images, *examples.files, *examples.photos])
    claimed.protect_inputs([on_disk(args.model), args.mask_model, args.classes])
    looks = args.precision, args.size, args.tiles, args.mask_model, args.mask_size
    gc.disable()  # or it would walk torch and transformers again and again as they are imported
    try:
        device = device or args.device
        return Grounder.load(args.model, device, *looks, examples, args.classes, options)
    finally:
        gc.enable()


def add_examples_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--examples",
        metavar="DATA",
        help="find these classes by their look: annotated photos, "
        "or a folder with a subfolder of crops for each class",
    )


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", help="a folder, a Hub id, base, base-int8 or small (default: base)"
    )
    add_device_argument(parser)


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")


def add_precision_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        default="fp32",
        help="auto is the fastest that the hardware has (default: %(default)s)",
    )


def add_size_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--size",
        type=positive_integer,
        metavar="N",
        help="pixels along the model's input: for base, 384 to 768 in steps of 32",
    )


def add_tiles_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tiles",
        action=argparse.BooleanOptionalAction,
        help="also look at overlapping parts of each photo: slower, and finds smaller things "
        "(default: for a strip or a crowd, or always if the model was trained with them)",
    )


def add_mask_arguments(parser: argparse.ArgumentParser, meaning: str | None) -> None:
    """meaning: of --masks, for a command that has it."""
    add = parser.add_argument_group("masks").add_argument
    if meaning:
        add("--masks", action="store_true", help=meaning)
    add("--mask-model", metavar="MODEL", help=f"a SAM 2 checkpoint (default: {MASK_MODEL})")
    add(
        "--mask-size",
        type=positive_integer,
        metavar="N",
        help=f"pixels along its input, up to 1024 in steps of 32 (default: {MASK_SIZE})",
    )


def check_mask_arguments(args: argparse.Namespace) -> None:
    if (args.mask_model or args.mask_size) and not args.masks:
        raise PamlError("--mask-model and --mask-size are for masks. Add --masks.")


def add_crops_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--crops",
        type=Path,
        metavar="FOLDER",
        help="also save each object as a PNG, on a transparent ground with --masks",
    )


def add_phrases_argument(parser: argparse.ArgumentParser) -> None:
    phrases = parser.add_argument(
        "phrases",
        nargs="+",
        metavar="phrase",
        help="quote one of several words (default: every instance of the classes)",
    )
    phrases.required = False  # with nargs="*", none could follow a flag


def add_all_argument(parser: argparse._ActionsContainer, meaning: str) -> None:
    parser.add_argument("--all", action="store_true", dest="all_instances", help=meaning)


def add_threshold_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threshold",
        type=fraction,
        help="leave out boxes with a lower score, of any class "
        "(default: the class's or the model's own; 0 gives a best guess)",
    )


def add_batch_size_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--batch-size",
        type=positive_integer,
        default=8,
        metavar="N",
        help="photos at once in each process (default: %(default)s)",
    )


def add_regions_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--regions",
        type=Path,
        metavar="FOLDER",
        help="for a captioner with no detector: NAME.npz for each photo NAME.jpg",
    )


def add_read_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags of every command that reads a corpus."""
    group = parser.add_argument_group("reading annotations")
    group.add_argument(
        "--images",
        type=Path,
        metavar="FOLDER",
        help="the photos' folder, where it is not beside the annotations",
    )
    group.add_argument(
        "--box-format",
        choices=BOX_FORMATS,
        metavar="FORMAT",
        help=f"how your own data gives boxes: {', '.join(BOX_FORMATS)} "
        "(default: pixel xyxy, or what the columns' names imply)",
    )
    group.add_argument(
        "--stated-size",
        choices=STATED_SIZES,
        help="where annotations state a size of another shape than the photo's: scale the boxes "
        "from it, as the photo was stretched since, or ignore it, as it is wrong",
    )
    group.add_argument(
        "--skip-bad-rows",
        action="store_true",
        help="leave out rows with a bad box or no phrase, instead of stopping",
    )
    group.add_argument(
        "--encoding",
        metavar="NAME",
        help="of text files that are not Unicode, such as cp1251, gbk or shift_jis",
    )
    group.add_argument(
        "--columns",
        metavar="NAMES",
        help="what a table's columns hold: all in order, as in image,x0,y0,x1,y1,phrase, "
        "or some by their names in the file, as in phrase=what,image=scan",
    )


def check_read_arguments(args: argparse.Namespace) -> None:
    reads = "data" in args or args.examples or args.classes
    if not reads and read_options(args) != ReadOptions():
        raise PamlError("the flags for reading annotations are for examples. Add --examples.")


def read_options(args: argparse.Namespace) -> ReadOptions:
    return ReadOptions(
        args.images,
        args.box_format,
        args.skip_bad_rows,
        args.encoding,
        args.columns,
        args.stated_size,
    )


def add_evaluation_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_size_argument(parser)
    parser.add_argument(
        "--no-store", action="store_true", help="do not keep results in the model's folder"
    )


def photo_path(name: str) -> Path:
    return example_photo() if name == EXAMPLE and not Path(name).is_file() else Path(name)


def photo_file(name: str) -> Path | IO[bytes]:
    """A photo on disk, or in memory if it came as a URL, as base64 or through a pipe."""
    if os.path.exists(name) and Path(name).is_fifo():
        file: Any = io.BytesIO(Path(name).read_bytes())
        file.name = name
        return file
    file = resolve(name)
    return photo_path(file) if isinstance(file, str) else file


def only_paths(files: Iterable[Path | IO[bytes]]) -> list[Path]:
    return [file for file in files if isinstance(file, Path)]


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def fraction(text: str) -> float:
    value = float(text)
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return value
