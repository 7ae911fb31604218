package testjob;

import java.util.HashMap;
import java.util.Map;

/** A job's {@code option=value} arguments, over its defaults. */
final class Options {
    private final Map<String, String> values = new HashMap<>();

    Options(String defaults, String[] arguments) {
        for (String fallback : defaults.split("\\s+")) {
            String[] pair = fallback.split("=", 2);
            values.put(pair[0], pair[1]);
        }
        for (String argument : arguments) {
            String[] pair = argument.split("=", 2);
            if (pair.length != 2 || values.replace(pair[0], pair[1]) == null) {
                throw new IllegalArgumentException("unknown option: " + argument);
            }
        }
    }

    String getString(String option) {
        return values.get(option);
    }

    int getInt(String option) {
        return Integer.parseUnsignedInt(getString(option));
    }

    boolean getBoolean(String option) {
        return switch (getString(option)) {
            case "true" -> true;
            case "false" -> false;
            default -> throw new IllegalArgumentException(option + " must be true or false");
        };
    }
}
