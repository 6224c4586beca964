model: {width: 64}
