"""Isotropic materials, and the plies of laminates."""

from collections.abc import Mapping
from math import hypot, log, sqrt
from typing import Annotated, Any, Self

from pydantic import Field, GetJsonSchemaHandler, model_validator

from wavelocus.configs.base import Settings, format_suggestion, normalize_key

# Young's modulus (GPa), Poisson's ratio and density (kg/m³): nominal handbook values at room temperature.
MATERIALS = {
    "aluminium": (70.0, 0.33, 2700.0),
    "brass": (101.0, 0.35, 8500.0),
    "copper": (120.0, 0.34, 8930.0),
    "glass": (72.0, 0.23, 2500.0),
    "inconel-625": (205.0, 0.30, 8440.0),
    "magnesium": (45.0, 0.35, 1770.0),
    "stainless-steel": (195.0, 0.29, 7950.0),
    "steel": (210.0, 0.29, 7850.0),
    "titanium": (114.0, 0.34, 4430.0),
}
ALIASES = {
    "aluminum": "aluminium",
    "carbon-steel": "steel",
    "inconel": "inconel-625",
    "inconel625": "inconel-625",
    "mild-steel": "steel",
    "stainless": "stainless-steel",
}
# Unidirectional plies, with the constants in the order of the fields of Ply: nominal values at room temperature.
PLIES = {
    "as4-3501-6": (142.0, 10.3, 7.2, 0.27, 0.50, 1580.0),
    "e-glass-epoxy": (38.6, 8.27, 4.14, 0.26, 0.40, 1800.0),
    "im7-8552": (161.0, 11.4, 5.17, 0.32, 0.44, 1570.0),
    "kevlar-49-epoxy": (76.0, 5.5, 2.3, 0.34, 0.40, 1460.0),
    "t300-5208": (181.0, 10.3, 7.17, 0.28, 0.50, 1600.0),
}

# The bounds include rubber and diamond, and exclude a speed given in km/s or mm/s.
Speed = Annotated[float, Field(ge=20, le=25_000)]
Modulus = Annotated[float, Field(ge=0.01, le=1500)]
Density = Annotated[float, Field(ge=30, le=25_000)]


class ElasticConstants(Settings):
    """A material by its elastic constants."""

    youngs_modulus_gpa: float = Field(gt=0, le=1500)
    poisson_ratio: float = Field(ge=0, lt=0.5)
    density_kg_m3: Density

    @property
    def material_fields(self) -> dict[str, float]:
        shear = sqrt(self.youngs_modulus_gpa * 1e9 / (2 * (1 + self.poisson_ratio) * self.density_kg_m3))
        ratio = sqrt((2 - 2 * self.poisson_ratio) / (1 - 2 * self.poisson_ratio))
        return {"longitudinal_m_s": shear * ratio, "shear_m_s": shear, "density_kg_m3": self.density_kg_m3}


class Material(Settings):
    """Given by name, by its elastic constants, or by its bulk speeds."""

    longitudinal_m_s: Speed
    shear_m_s: Speed
    density_kg_m3: Density | None = None
    """Affects only the simulated load of bonded parts. Left out, that of aluminium or steel, by nearest speeds."""

    def get_density_kg_m3(self) -> float:
        """``density_kg_m3`` or its default."""

        def compute_distance(constants: tuple[float, float, float]) -> float:
            other = self.from_elastic(*constants)
            return hypot(log(other.longitudinal_m_s / self.longitudinal_m_s), log(other.shear_m_s / self.shear_m_s))

        return self.density_kg_m3 or min(MATERIALS["aluminium"], MATERIALS["steel"], key=compute_distance)[2]

    @classmethod
    def from_elastic(cls, youngs_modulus_gpa: float, poisson_ratio: float, density_kg_m3: float) -> Self:
        constants = ElasticConstants(
            youngs_modulus_gpa=youngs_modulus_gpa, poisson_ratio=poisson_ratio, density_kg_m3=density_kg_m3
        )
        return cls(**constants.material_fields)

    @model_validator(mode="before")
    @classmethod
    def _parse_material(cls, value: Any) -> Any:
        if isinstance(value, str):
            name = normalize_key(value).replace("_", "-")
            if (constants := MATERIALS.get(ALIASES.get(name, name))) is None:
                raise ValueError(
                    f"unknown material {value!r}. {format_suggestion(name, MATERIALS)} For any other, give "
                    "{youngs_modulus_gpa, poisson_ratio, density_kg_m3} or {longitudinal_m_s, shear_m_s}"
                )
            return cls.from_elastic(*constants).model_dump()
        if isinstance(value, Mapping) and not any(normalize_key(key).startswith(("long", "shear")) for key in value):
            return ElasticConstants.model_validate(value).material_fields
        return value

    @model_validator(mode="after")
    def _check_speed_ratio(self) -> Self:
        if self.longitudinal_m_s < 1.4 * self.shear_m_s:
            raise ValueError("longitudinal_m_s must be at least 1.4 times shear_m_s. Are they swapped?")
        return self

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        named = {"type": "string", "examples": list(MATERIALS)}
        return {"anyOf": [named, ElasticConstants.model_json_schema(), handler(core_schema)]}


class Ply(Settings):
    """A transversely isotropic ply, given by name or by its constants. Axis 1 is along the fibres."""

    e1_gpa: Modulus
    e2_gpa: Modulus
    g12_gpa: Modulus
    nu12: float = Field(ge=0, lt=1)
    nu23: float = Field(ge=0, lt=1)
    density_kg_m3: Density

    @model_validator(mode="before")
    @classmethod
    def _parse_name(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        name = normalize_key(value.replace("/", "-")).replace("_", "-")
        if name not in PLIES:
            raise ValueError(
                f"unknown ply {value!r}. {format_suggestion(name, PLIES)} For any other, give "
                f"{{{', '.join(cls.model_fields)}}}"
            )
        return dict(zip(cls.model_fields, PLIES[name], strict=True))

    @model_validator(mode="after")
    def _check_stability(self) -> Self:
        if (value := self.nu23 + 2 * self.nu12**2 * self.e2_gpa / self.e1_gpa) >= 0.999:
            raise ValueError(
                f"nu23 + 2 nu12² e2_gpa / e1_gpa must be below 1 in a stable solid, and is {value:.3g}. "
                "Are e1_gpa and e2_gpa swapped?"
            )
        return self

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"anyOf": [{"type": "string", "examples": list(PLIES)}, handler(core_schema)]}
