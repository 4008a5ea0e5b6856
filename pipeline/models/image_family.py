"""What a task may ask of a family of models for images. It imports no framework."""

from pipeline.models.config import ModelConfig
from pipeline.models.family import IMAGE_ENCODER, Family
from pipeline.tensor import Arrays
from tfrecord_prep.base.json_types import JsonObject


class ImageFamily(Family):
    """Its backbone gives a vector for the whole image, and then one for each square patch."""

    structure = IMAGE_ENCODER
    processor: str  # transformers' class, for a preprocessor_config.json that names none.
    reads_mean = False  # Whether its classifier also reads the mean of the patches.

    def as_backbone(self, config: ModelConfig) -> tuple["ImageFamily", JsonObject]:
        """Return the family and the config of this model as a larger one's `backbone`."""
        raise NotImplementedError

    def adopt_tensors(self, tensors: Arrays, origin: "ImageFamily", config: ModelConfig) -> Arrays:
        """Rename a stored model's weights, and fit them to the config's `image_size`."""
        raise NotImplementedError
