"""A small map."""


def squares(names, key="area"):
    """Areas of one degree in a row, each with its name as the property `key`."""
    import geopandas
    from shapely import box

    shapes = [box(number, 45, number + 1, 46) for number in range(len(names))]
    return geopandas.GeoDataFrame({key: names}, geometry=shapes, crs=4326)
