"""Everyday words, from which generated files and text are made."""

import re

_WORDS = """
acorn agent album amber anchor angle apple arrow atlas autumn badge baker basin beach berry birch blade bloom board
brain bread brick bridge brook budget cabin cable camel candle canyon cargo castle cedar chain chalk chart cherry cliff
clock cloud coast comet copper coral cotton crane cream crown dairy delta desert diary dragon dream eagle earth engine
falcon farm fence field flame fleet flour forest frost fruit garden ghost giant glass globe grain grape grass harbor
hazel heart honey horse hotel island ivory jacket jewel jungle kitten ladder lake lemon letter light lion lunar magic
maple market meadow melon metal mirror monkey motor mouse music night north novel ocean olive onion orange orbit otter
paint panda paper peach pearl pencil pepper piano pilot planet plant pocket pond queen rabbit radio raven river robin
robot rocket salad salmon sand school shadow sheep shell silver snake snow solar spice spring stamp steam stone storm
sugar summer table tiger timber toast tower trail train tulip valley violet wagon water whale wheat willow winter wolf
"""
WORDS = tuple(_WORDS.split())
TEXT_ENDINGS = (".txt", ".log", ".md", ".dat")


def names_nothing(instruction: str) -> bool:
    """Such as "One file here ends in .log.", where only the files tell instances apart."""
    return set(re.findall(r"\w+", instruction)).isdisjoint(WORDS)
