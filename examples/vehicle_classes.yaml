# A class mapping for BDD100K. Classes that it does not name stay as they are.
vehicle: [car, truck, bus, trailer, other vehicle]  # Merges these.
pedestrian: person  # Renames it.
train: ignore  # Leaves its labels out.
